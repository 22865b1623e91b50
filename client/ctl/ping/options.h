/* What the words after "ping" ask for. */
#ifndef CLIENT_CTL_PING_OPTIONS_H
#define CLIENT_CTL_PING_OPTIONS_H

#include <netinet/in.h>

#include "client/ctl/command.h"
#include "common/refusal.h"

enum {
	/* The run's mark and the sequence number. */
	PING_SIZE_MIN = 8,
	/* All that UDP over IPv4 carries. */
	PING_SIZE_MAX = 65507,
};

struct ping_options {
	bool listen;
	bool quiet;
	/* The peer, or where to listen. */
	struct sockaddr_in address;
	/* All zero if not given. */
	struct sockaddr_in from;
	/* NULL if not given. */
	const char *device;
	/* 0 for no end. */
	uint64_t count;
	uint32_t size;
	uint64_t interval_ns;
	uint64_t timeout_ns;
};

/* The general options go to the invocation. If that asks for help, the rest is left unread. */
int ping_parse_options(struct invocation *invocation, struct ping_options *ret_options,
		       struct refusal *refusal);

#endif
