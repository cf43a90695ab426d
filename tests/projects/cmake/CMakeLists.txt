# Built as large inference engines are: CMake filters the sources by arch, and one file binds all.
cmake_minimum_required(VERSION 3.26)
project(engine LANGUAGES CXX CUDA)
set(CMAKE_CXX_STANDARD 20)

find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import torch; print(torch.utils.cmake_prefix_path, end='')"
  OUTPUT_VARIABLE TORCH_PREFIX)
find_package(Torch REQUIRED PATHS ${TORCH_PREFIX})

set(SOURCES csrc/bindings.cpp csrc/topk.cu)
if("$ENV{TORCH_CUDA_ARCH_LIST}" MATCHES "9\\.0|10\\.0")
  list(APPEND SOURCES csrc/router_gemm.cu)
endif()

add_library(_moe_C MODULE ${SOURCES})
set_target_properties(_moe_C PROPERTIES PREFIX "")
target_link_libraries(_moe_C PRIVATE torch)
install(TARGETS _moe_C DESTINATION engine)
