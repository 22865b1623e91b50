/* Hosts with SRD QPs, joined by a network of several paths that can be spoilt in many ways. */
#ifndef TESTS_UNIT_SRD_NETWORK_H
#define TESTS_UNIT_SRD_NETWORK_H

#include "client/engine/srd.h"
#include "tests/unit/engine_fixture.h"

enum {
	NODES_MAX = 5,
	NODE_QKEY = 0x1234,
	/* At the hosts' MTU this is a window of 256 packets. */
	NETWORK_WINDOW = 256 << 10,
	NETWORK_SLOTS = 8192,
	/* A number that has a route, and no QP at its end. */
	VACANT_QPN = 0x777,
	UNROUTED_QPN = 0x778,
};

#define NETWORK_STEP (10 * NSEC_PER_USEC)

struct parcel {
	TAILQ_ENTRY(parcel) entry;
	struct node *to;
	struct packet packet;
	char payload[];
};

TAILQ_HEAD(parcels, parcel);

struct node {
	struct host *host;
	struct link *link;
	struct engine_hooks hooks;
	/* To each of the nodes. */
	struct ah ahs[NODES_MAX];
	/* The routes that it has asked for. */
	struct srd_question {
		union ibv_gid gid;
		uint32_t qpn;
	} questions[HOST_DEPTH];
	uint32_t question_count;
	uint32_t silent_peers;
	/* Of what it sends: a bit for each path that loses all, and the packets put on each. */
	uint32_t dead_paths;
	uint32_t sent_on[SRD_PATHS_MAX];
	/* Its process does not run, and nothing that it has sent is taken from it. */
	bool stopped;
	bool unread;
	/* When the queue ahead of it will be empty; and what has come while its ring was full. */
	uint64_t busy_until;
	struct parcels backlog;
};

struct network {
	/* Chances in a thousand. A bundle is a run of like packets on one path. */
	uint32_t loss;
	uint32_t bundle_loss;
	uint32_t duplication;
	uint32_t lateness;
	/* One way: the delay, what each further path adds, and the most that a late packet adds. */
	uint64_t delay;
	uint64_t skew;
	uint64_t late_by;
	/* The time that a packet takes to leave a node's queue, and its limits; 0 for none. */
	uint64_t packet_time;
	uint32_t drop_at;
	uint32_t mark_at;

	uint64_t seed;
	/* Packets with data or a read in them: all that were lost, and those to a full queue. */
	uint32_t lost;
	uint32_t overflows;
	uint32_t bundles;
	uint64_t longest_queue;
	/* A copy of the latest request other than OPEN. */
	struct parcel *last_request;

	uint32_t node_count;
	struct node nodes[NODES_MAX];
	uint32_t slot;
	struct parcels slots[NETWORK_SLOTS];
};

/* With `wire`, the hosts know that their links lose packets. All QPs are in RTS. */
struct network *network_create(uint32_t node_count, bool wire);
void network_destroy(struct network *network);
/* Carries packets, runs the hosts, and lets NETWORK_STEP pass. */
void network_step(struct network *network);
/* Takes long strides while nothing is on its way. */
void network_run_for(struct network *network, uint64_t time);

union ibv_gid node_gid(uint32_t index);
uint32_t node_qpn(uint32_t index);
/* Takes the QP through RESET to RTS. */
void node_restart(struct node *node);
const struct srd_peer_table *node_table(const struct node *node);

struct work {
	uint64_t id;
	enum ibv_wr_opcode opcode;
	/* A node's index. */
	uint32_t to;
	uint32_t offset;
	uint32_t length;
	uint32_t remote_offset;
	uint32_t immediate;
	/* 0 for the right ones. */
	uint32_t qpn;
	uint32_t qkey;
	uint32_t lkey;
	uint32_t rkey;
};

void node_post(struct node *node, struct work work);
/* Runs the network until the CQ has an entry, for at most five seconds of its time. */
struct cq_entry network_await(struct network *network, struct cq *cq);

#endif
