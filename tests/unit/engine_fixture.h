/* An engine with one RC QP, on a virtual clock, whose link's far end is the test's to work. */
#ifndef TESTS_UNIT_ENGINE_FIXTURE_H
#define TESTS_UNIT_ENGINE_FIXTURE_H

#include "client/engine/qp.h"
#include "tests/unit/seeded.h"

enum {
	HOST_DEPTH = 32,
	HOST_QPN = 0x123456,
	HOST_KEY = 0xabcdef01,
	HOST_MTU = 256,
	/* The bytes that are registered; the guards on either side are not. */
	HOST_MEMORY = 256 << 10,
	HOST_GUARD = 4096,
};

struct host {
	struct engine engine;
	struct cq send_cq;
	struct cq recv_cq;
	struct qp qp;
	struct region region;
	uint64_t counters[COUNTER_ROOM];
	/* Reads what the host sends, and writes what it receives. */
	struct ring far_end;
	int far_doorbell;
	struct link_half *halves;
	/* Work requests call memory[0] address 0. */
	char *memory;
};

extern uint64_t virtual_now;

/* Its QP is in RESET, and its link is yet to be attached. */
struct host *host_create(void);
void host_destroy(struct host *host);
/* Packets then carry at most segment bytes, or one MTU if that is more. */
void host_attach_link(struct host *host, uint32_t segment);
/* Takes the QP to RTS, from whatever state, with psn as the first in both directions. */
void host_connect(struct host *host, uint32_t psn);

void host_post_send(struct host *host, struct ibv_send_wr wr, uint32_t offset, uint32_t length);
void host_post_recv(struct host *host, uint64_t wr_id, uint32_t offset, uint32_t length);
/* Runs the engine as a program's polls do, timers included. */
void host_run(struct host *host);
/* False if the host has yet to make room. */
bool host_inject(struct host *host, const struct packet *packet, const void *payload);
/* Takes a packet that the host has sent; false if there is none. */
bool host_capture(struct host *host, struct packet *packet, char *payload);
void assert_guards_intact(const struct host *host);

#endif
