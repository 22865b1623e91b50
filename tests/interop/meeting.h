/* What the programs share that run on two hosts and end their arguments with -p PORT [HOST]. */
#pragma once

#include <netinet/in.h>

#include "tests/system/rig/rig.h"

struct meeting {
	struct sockaddr_in address;
	bool is_client;
};

/* False unless the words are -p PORT and perhaps an IPv4 address. */
bool meeting_parse(int count, char **words, struct meeting *ret_meeting);
/* Returns a TCP connection to the other side. */
int meeting_join(const struct meeting *meeting);

/*
 * The next completion of a CQ that has a channel. Sleeps, since two sides that spin on a busy
 * machine pay a time slice for each round trip.
 */
struct ibv_wc sleep_for_completion(struct ibv_cq *cq);
