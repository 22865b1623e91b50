/*
 * Reading from clients. They can attach any descriptor to a datagram, and closing one may block
 * (a socket that lingers, a file on a hung mount), so those are closed on a thread of their own.
 */
#ifndef DAEMON_API_INBOUND_H
#define DAEMON_API_INBOUND_H

#include <stdbool.h>
#include <stddef.h>

#include "common/refusal.h"

struct inbound {
	/* The datagram's whole size, which may be more than was copied. */
	size_t size;
	/* How many came with it. All but the first are on their way to being closed. */
	size_t descriptors;
	int first;
	/* The daemon was at its limit of open files. */
	bool descriptors_lost;
};

/* Starts the closing thread, which takes the caller's signal mask. */
int inbound_start(struct refusal *refusal);
/* The thread ends by itself once it has closed what it was given. */
void inbound_stop(void);

/* Must be called on a socket before the two calls below. */
int inbound_prepare(int socket);
/* Never blocks. -EAGAIN if nothing is waiting, -ECONNRESET after the last datagram. */
int inbound_receive(int socket, void *data, size_t size, struct inbound *ret_inbound);
/* Due after each datagram received: lets go of its first descriptor. */
void inbound_done(struct inbound *inbound);
/* Closes a client's socket. The client can still read what was sent to it. */
void inbound_close(int socket);

#endif
