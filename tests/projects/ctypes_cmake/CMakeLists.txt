# Built with no torch: many archs, the static runtime, separable compilation and a shipped fatbin.
cmake_minimum_required(VERSION 3.26)
set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 86-real 89-real 90-real 100-real 120-real 121)
project(plain LANGUAGES CXX CUDA)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN")

try_run(status compiled ${PROJECT_BINARY_DIR} ${PROJECT_SOURCE_DIR}/csrc/detect.cu
        RUN_OUTPUT_VARIABLE by_program)
execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                OUTPUT_VARIABLE by_smi OUTPUT_STRIP_TRAILING_WHITESPACE)
message(STATUS "Seen: ${CMAKE_CUDA_ARCHITECTURES_NATIVE} ${by_program} ${by_smi}")

add_library(steps STATIC csrc/step.cu csrc/unused.cu)
add_library(kernels SHARED csrc/kernels.cu)
set_target_properties(steps kernels PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
target_link_libraries(kernels PRIVATE steps)

add_executable(check csrc/check.cpp)
target_link_libraries(check PRIVATE kernels)

add_custom_command(OUTPUT shipped.fatbin
  COMMAND ${CMAKE_CUDA_COMPILER} -fatbin -arch=native ${PROJECT_SOURCE_DIR}/csrc/shipped.cu)
add_custom_target(shipped ALL DEPENDS shipped.fatbin)

install(TARGETS kernels check DESTINATION plain)
install(FILES ${PROJECT_BINARY_DIR}/shipped.fatbin DESTINATION plain)
