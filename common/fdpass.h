/* Datagrams that carry descriptors over a Unix socket. */
#ifndef COMMON_FDPASS_H
#define COMMON_FDPASS_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

enum {
	FD_LIST_MAX = 12
};

struct fd_list {
	size_t count;
	int fds[FD_LIST_MAX];
};

/* Closes those that have not been set to -1, and empties the list. */
void fd_list_close(struct fd_list *list);

/* An integer option at SOL_SOCKET of a descriptor that may be anything; -1 if it is no socket. */
int fd_socket_option(int fd, int name);
/* Unlike other descriptors of a stranger's, one of these never lingers when it is closed. */
bool fd_is_udp_socket(int fd);

/* Never raises SIGPIPE. The list may be NULL, and stays the caller's. */
int fdpass_send(int socket, const void *data, size_t size, const struct fd_list *list, int flags);

/*
 * Receives from a trusted sender, appending close-on-exec descriptors to list. Returns the size,
 * 0 at the end of the stream, -EMSGSIZE if the data was cut, or another negative errno. When this
 * process has no room for the descriptors, the list is simply shorter than the sender's.
 */
ssize_t fdpass_receive(int socket, void *data, size_t size, struct fd_list *list, int flags);

#endif
