/*
 * Where a client's UDP socket is bound. getsockname() waits for the socket's lock, which the client
 * can hold for as long as it likes, so this looks in the kernel's table of sockets instead.
 */
#ifndef DAEMON_NET_BOUND_H
#define DAEMON_NET_BOUND_H

#include <netinet/in.h>

/* -ESRCH if the socket has no port, or belongs to another network namespace. */
int bound_address(int fd, struct sockaddr_in *ret_address);

#endif
