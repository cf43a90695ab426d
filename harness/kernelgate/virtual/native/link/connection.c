/* The socket to the device server. */
#include "connection.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "messages.h"
#include "support.h"

enum { NOT_CONNECTED = -1, RECEIVE_CHUNK = 4096 };

static int server_socket = NOT_CONNECTED;

static void drop_parents_connection(void) {
  if (server_socket != NOT_CONNECTED) close(server_socket);
  server_socket = NOT_CONNECTED;
}

__attribute__((constructor)) static void register_fork_handlers(void) {
  pthread_atfork(NULL, NULL, drop_parents_connection);
}

static _Noreturn void give_up(void) {
  fputs("kernelgate: this process has lost the run that started it.\n", stderr);
  _exit(EXIT_COULD_NOT_CHECK);
}

static void send_all(const char *data, size_t size) {
  while (size) {
    ssize_t sent = send(server_socket, data, size, MSG_NOSIGNAL);
    if (sent < 0 && errno == EINTR) continue;
    if (sent < 0) give_up();
    data += sent;
    size -= sent;
  }
}

static char *receive_line(void) {
  char *line = NULL;
  size_t size = 0;
  while (!size || line[size - 1] != '\n') {
    line = allocated(realloc(line, size + RECEIVE_CHUNK));
    ssize_t got = recv(server_socket, line + size, RECEIVE_CHUNK, 0);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) give_up();
    size += got;
  }
  line[size - 1] = '\0';
  return line;
}

static void connect_to_server(void) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  const char *path = getenv(SOCKET_VARIABLE);
  strncpy(address.sun_path, path ? path : "", sizeof address.sun_path - 1);
  server_socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (connect(server_socket, (struct sockaddr *)&address, sizeof address)) give_up();
  /* Wait for the device server's greeting, so that no message can be left in a connection that the
   * device server never accepted. */
  free(receive_line());
}

static void send_line(char mark, const char *line) {
  if (server_socket == NOT_CONNECTED) connect_to_server();
  AUTO_FREE char *marked = format_text("%c%s\n", mark, line);
  send_all(marked, strlen(marked));
}

void kernelgate_tell(const char *line) {
  LOCKED;
  send_line(MARK_GOES_ON, line);
}

char *exchange(const char *line, const void *payload, size_t payload_size) {
  LOCKED;
  send_line(MARK_WAITS, line);
  send_all(payload, payload_size);
  return receive_line();
}

char *kernelgate_ask(const char *line) { return exchange(line, NULL, 0); }
