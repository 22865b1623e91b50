/*
 * What the tests of direct writes share. This stands in for syscall(), to count the library's
 * writes and to hold one up at a chosen point.
 */
#pragma once

#include "tests/system/rig/rig.h"

enum {
	WORD = sizeof(uint64_t),
	WRITE_MAX = 256,
	ENOUGH = 40,
	/* Long enough for the target's progress thread to fall asleep. */
	PAUSE_US = 100,
};

/* What becomes of the initiator at its next direct write. */
enum hold {
	NOT_HELD,
	STOPPED_BEFORE,
	STOPPED_AFTER,
	/* As if it had lost its CPU in the kernel, which has read the gate by then. */
	SLOW_INSIDE,
	STUCK,
	KILLED,
};
extern enum hold hold;
/* The direct writes that this process has made. */
extern uint64_t placed;

struct endpoint *connect_to_other(int socket, const struct shape *shape);
/* Pauses, writes, and waits for the completion. */
enum ibv_wc_status write_alone(const struct endpoint *from, size_t offset, size_t length);
/* Returns just after a direct write. */
void obtain_lease(const struct endpoint *from);
/* Runs the cases, or skips them if the kernel forbids direct writes. */
int run_direct_tests(const struct CMUnitTest *tests, size_t count);
