/* Access flags: those of <infiniband/verbs.h>, and those that older releases of it lack. */
#ifndef PROTO_ACCESS_H
#define PROTO_ACCESS_H

#include <infiniband/verbs.h>

enum {
	ACCESS_FLUSH_GLOBAL = 1 << 8,
	ACCESS_FLUSH_PERSISTENT = 1 << 9,
	ACCESS_FLUSH = ACCESS_FLUSH_GLOBAL | ACCESS_FLUSH_PERSISTENT,

	/* The rights with which a peer changes memory; a region needs local write to give them. */
	ACCESS_REMOTE_CHANGE = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
	/* Every right that a peer can be given, by a QP, a region or a window. */
	ACCESS_REMOTE = ACCESS_REMOTE_CHANGE | IBV_ACCESS_REMOTE_READ | ACCESS_FLUSH,
};

#endif
