/* Plays a requester by hand, packet by packet, against one host's responder. */
#ifndef TESTS_UNIT_SCRIPTED_PEER_H
#define TESTS_UNIT_SCRIPTED_PEER_H

#include "tests/unit/engine_fixture.h"

enum {
	/* So that the second packet's wraps. */
	START_PSN = PSN_MASK,
	/* Every byte of every payload, an atomic's operands included. */
	PAYLOAD_BYTE = 0x5a,
	NO_COMPLETION = -1,
};

/* What differs between request packets. The key is the host's unless it is given. */
struct step {
	uint8_t operation;
	uint32_t payload;
	uint64_t address;
	uint32_t length;
	uint32_t immediate;
	uint32_t key;
	uint32_t srqn;
};

#define STEP(...) ((struct step){ .operation = __VA_ARGS__ })

/* A host in RTS. */
struct host *responder_host(enum ibv_qp_type type, bool shared);
/* PSNs here count from START_PSN. peer_queue() leaves the packet for the host's next run. */
void peer_queue(struct host *host, uint32_t psn, struct step step);
void peer_send(struct host *host, uint32_t psn, struct step step);

/* The next packet from the host is this; it is returned, and its payload is in reply_payload. */
struct packet expect_reply(struct host *host, uint8_t operation, uint8_t syndrome, uint32_t psn);
extern char reply_payload[LINK_SEGMENT_MAX];
void expect_silence(struct host *host);
/* Takes the next receive completion, and returns its status or NO_COMPLETION. */
int receive_status(struct host *host);
/* All of the host's memory and guards is still zero, but for that range. */
void assert_untouched_outside(const struct host *host, uint32_t offset, uint32_t length);

#endif
