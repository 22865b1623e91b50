/*
 * Direct writes: where each small RDMA write would have to wake the target's progress thread, the
 * target grants a lease (lease.c) and the initiator places them itself (direct.c). proto/lease.h
 * has what they share. Everything here is called under the engine's lock.
 */
#ifndef CLIENT_ENGINE_DIRECT_H
#define CLIENT_ENGINE_DIRECT_H

#include <sys/types.h>

#include "client/engine/timer.h"
#include "proto/lease.h"

struct engine;
struct link;
struct qp;
struct region;
struct request;

/* The lease that this side of a link grants. */
struct grant {
	/* NULL on a link that has no other context at its end. */
	struct lease_page *page;
	/* The doorbell announced the slots from woken_read on, and no write was among them yet. */
	bool woken;
	uint32_t woken_read;
	/* What would follow the last write that had to wake us. */
	uint32_t next_qpn;
	uint32_t next_psn;

	/* Set, and listed in the engine, until the lease has ended and its last write is counted.
	 */
	struct qp *qp;
	LIST_ENTRY(grant) entry;
	uint32_t key;
	uint32_t serial;
	/* No write can land any more. */
	bool fenced;
	/* The holder once failed to finish a write in time. */
	bool barred;
	/* The holder's counts, as far as they have been added to the QP's. */
	uint64_t writes;
	uint64_t bytes;
	struct timer timer;
	uint64_t delay;
};

/* The lease that this side holds. */
struct holding {
	struct lease_page *page;
	struct lease_terms terms;
	/* Our QP, and the PSN that its peer expects. */
	uint32_t qpn;
	uint32_t psn;
	/* The peer's /proc/PID/mem, if `opened`. */
	int memory_fd;
	bool opened;
	/* Closes it. */
	struct timer timer;
	bool declined;
	/* A write that starts before this time is hasty; and how many in a row were. */
	uint64_t hasty_until;
	uint32_t hasty_writes;
};

struct direct {
	/* Whether the kernel has named the peer; its pid if it is of our user and visible, else 0.
	 */
	bool peer_known;
	pid_t peer_pid;
	struct grant grant;
	struct holding holding;
};

/* direct.c. Off until allowed. Once forbidden, no write lands directly in either direction. */
void direct_allow(struct engine *engine, bool allowed);
/* For a link to another context that has just come up. */
void direct_attach(struct link *link, unsigned int side);
/* Touches no shared memory, so the child of a fork may call it. */
void direct_release(struct link *link);
/* Call before reading the doorbell. */
void direct_hear_doorbell(struct link *link);
void direct_take_lease(struct link *link, struct qp *qp, const struct packet *packet,
		       const char *payload);
/* For a QP that is `leased`: places and completes what was just posted, or returns false. */
bool direct_write(struct qp *qp);

/* lease.c. For a write that was just executed, if its link's grant is `woken`. */
void lease_consider(const struct request *request);
/* These four are for a QP that has a `grant`. This brings its PSN and counters up to date. */
void lease_account(struct qp *qp);
/* Also lets no new write begin. It never waits. */
void lease_end(struct qp *qp);
/* Also waits for a write that is inside the kernel. */
void lease_fence(struct qp *qp);
/* For a QP that is fenced, or whose peer has gone: counts nothing more. */
void lease_forget(struct qp *qp);
/* Fences the leases on a region, or all of them if that is NULL. */
void leases_fence(struct engine *engine, const struct region *region);

#endif
