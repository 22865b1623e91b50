/* Our end of a ping: a `udp` group with one queue of each kind, on the device that suits. */
#ifndef CLIENT_CTL_PING_ENDPOINT_H
#define CLIENT_CTL_PING_ENDPOINT_H

#include <usnic/usnic.h>

#include "client/ctl/launch.h"
#include "client/ctl/ping/options.h"

enum {
	/* Of the WQ and of the RQ. */
	ENDPOINT_QUEUE_SIZE = 32
};

#define ENDPOINT_NO_DEADLINE UINT64_MAX

struct endpoint {
	struct lease lease;
	struct usnic_context *context;
	struct usnic_group *group;
	struct usnic_flow_info flow;
	int signal_fd;
	/* SIGINT or SIGTERM has come. */
	bool interrupted;
};

#define ENDPOINT_CLOSED ((struct endpoint){ .lease = LEASE_NONE, .signal_fd = -1 })

/* Starts from ENDPOINT_CLOSED, and needs endpoint_close() even when it fails. */
int endpoint_open(struct endpoint *endpoint, const struct ping_options *options,
		  struct refusal *refusal);
void endpoint_close(struct endpoint *endpoint);

/* The caller keeps no more than ENDPOINT_QUEUE_SIZE of each outstanding. */
int endpoint_send(struct endpoint *endpoint, const struct usnic_send *send,
		  struct refusal *refusal);
int endpoint_receive(struct endpoint *endpoint, const struct usnic_recv *recv,
		     struct refusal *refusal);

/*
 * Waits for completions until a time of monotonic_ns() or a signal, and returns how many it took,
 * which may be 0 before then. Fails if the group has.
 */
int endpoint_wait(struct endpoint *endpoint, uint64_t deadline,
		  struct usnic_completion ret_completions[static ENDPOINT_QUEUE_SIZE],
		  struct refusal *refusal);

struct usnic_address endpoint_address_of(const struct sockaddr_in *address);
bool endpoint_address_equal(const struct usnic_address *a, const struct usnic_address *b);

#endif
