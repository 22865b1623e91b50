/* A daemon that answers only after the library's five seconds of patience. */
#include <signal.h>
#include <stdlib.h>

#include "tests/system/rig/cm.h"

static void an_event_that_comes_late_is_not_lost(void **state)
{
	struct rdma_cm_event *event = NULL;
	struct rdma_cm_id *id;
	struct child *daemon;

	(void)state;
	assert_done(setenv("USNIC_RUNTIME_DIR", make_runtime_dir(), true));
	daemon = start_daemon();
	id = make_id(make_event_channel(), RDMA_PS_TCP);
	assert_done(rdma_resolve_addr(id, NULL, ip_address("127.0.0.1", 1), RESOLVE_MS));
	stop_child(daemon);
	assert_cm_refused(rdma_get_cm_event, (id->channel, &event), ETIMEDOUT, "did not answer");
	assert_done(kill(daemon->pid, SIGCONT));

	/* Another call meets the reply first. */
	make_id(id->channel, RDMA_PS_TCP);
	expect_cm(id, RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_false(readable_within(id->channel->fd, 0));
	assert_done(rdma_resolve_route(id, RESOLVE_MS));
	expect_cm(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(an_event_that_comes_late_is_not_lost),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
