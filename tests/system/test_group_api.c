/* libusnic's groups: their states, their ends, what an operator sees, and bad arguments. */
#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>

#include "tests/system/rig/groups.h"

_Static_assert(sizeof(struct usnic_address) == 24 && sizeof(struct usnic_port_info) == 64 &&
		       sizeof(struct usnic_resource_spec) == 64 &&
		       sizeof(struct usnic_transport_spec) == 64 &&
		       sizeof(struct usnic_group_info) == 128 &&
		       sizeof(struct usnic_flow_info) == 64 &&
		       sizeof(struct usnic_completion) == 64,
	       "these sizes are part of the ABI");
_Static_assert(sizeof(void *) != 8 ||
		       (sizeof(struct usnic_send) == 64 && sizeof(struct usnic_recv) == 32 &&
			sizeof(struct usnic_async_event) == 32),
	       "and so are these");

static const struct usnic_transport_spec any_roce = { .transport = USNIC_TRANSPORT_ROCE };

/* The errno of binding another socket there. */
static int try_bind(const struct usnic_address *address)
{
	const struct sockaddr_in at = sockaddr_of(address);
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	int error = fd < 0 || bind(fd, (const struct sockaddr *)&at, sizeof(at)) ? errno : 0;

	close_fd(&fd);
	return error;
}

static void await_free_port(const struct usnic_address *address)
{
	const int64_t deadline = now_ms() + PATIENCE_MS;

	while (try_bind(address)) {
		assert_true(now_ms() < deadline);
		sleep_ms(1);
	}
}

static void assert_fatal(const struct member *member)
{
	struct usnic_async_event event = next_event(member->site);

	assert_int_equal(event.type, USNIC_ASYNC_GROUP_FATAL);
	assert_ptr_equal(event.group, member->group);
	assert_int_equal(info_of(member).state, USNIC_GROUP_ERR);
}

static void assert_no_event(const struct site *site)
{
	struct usnic_async_event event;

	assert_false(readable_within(usnic_event_fd(site->context), 0));
	assert_fails(usnic_read_event(site->context, &event), -EAGAIN, "no event");
}

static int open_descriptors(void)
{
	DIR *dir = opendir("/proc/self/fd");
	int count = 0;

	while (dir && readdir(dir))
		count++;
	if (dir)
		closedir(dir);
	assert_true(count > 0);
	return count;
}

static void every_move_leaves_the_flows_and_events_of_the_table(void **state)
{
	/* The flows afterwards, or - for a refusal; to RESET, INIT, RTR, RTS, SQD, SQE and ERR. */
	static const char *const table[] = {
		[USNIC_GROUP_RESET] = "11----1", [USNIC_GROUP_INIT] = "0-1---0",
		[USNIC_GROUP_RTR] = "01-1--0",	 [USNIC_GROUP_RTS] = "01----0",
		[USNIC_GROUP_ERR] = "0------",
	};
	struct site *site = open_site();

	for (uint32_t cell = 0; cell < ARRAY_SIZE(table) * ARRAY_SIZE(table); cell++) {
		const uint32_t from = cell / ARRAY_SIZE(table), to = cell % ARRAY_SIZE(table);
		struct member a;
		bool allowed;

		if (!table[from])
			continue;
		allowed = table[from][to] != '-';
		a = make_member(site, transport_of(state), NULL);
		move_up_to(&a, MIN(from, USNIC_GROUP_RTS));
		if (from == USNIC_GROUP_ERR) {
			move_to(&a, from);
			assert_fatal(&a);
		}
		assert_int_equal(usnic_group_modify(a.group, to, NULL), allowed ? 0 : -EINVAL);
		assert_int_equal(info_of(&a).state, allowed ? to : from);
		if (allowed)
			assert_int_equal(info_of(&a).flow_count, table[from][to] - '0');
		if (allowed && to == USNIC_GROUP_ERR)
			assert_fatal(&a);
		assert_no_event(site);
		usnic_group_destroy(a.group);
	}
	assert_int_equal(usnic_pd_free(site->pd), 0);
}

static void a_failed_group_flushes_and_can_be_used_again(void **state)
{
	struct member a = ready_member(transport_of(state), NULL);
	struct member b = ready_member(transport_of(state), NULL);
	const bool udp = transport_of(state) == USNIC_TRANSPORT_UDP;

	move_to(&a, USNIC_GROUP_INIT);
	send_to(&a, &b.address, 1, 8);
	offer(&a, 2, 8);
	assert_int_equal(usnic_arm(a.group, RECV_CQ), 0);
	if (udp)
		assert_int_equal(try_bind(&a.address), EADDRINUSE);
	ASK(a.site, "qp", "fail", "lqpn", qpn_text(&a));
	assert_true(readable_within(usnic_interrupt_fd(a.group, RECV_CQ), PATIENCE_MS));
	assert_fatal(&a);
	completed(&a, SEND_CQ, 1, -ECANCELED);
	completed(&a, RECV_CQ, 2, -ECANCELED);
	send_to(&a, &b.address, 3, 8);
	completed(&a, SEND_CQ, 3, -ECANCELED);
	if (udp)
		await_free_port(&a.address);

	/* A reset discards this one's completion. */
	offer(&a, 4, 8);
	move_to(&a, USNIC_GROUP_RESET);
	assert_fails(usnic_post_recv(a.group, 0, &(struct usnic_recv){ 0 }, 1), -EINVAL, "RESET");
	assert_fails(usnic_post_send(a.group, 0, &(struct usnic_send){ .to = b.address }, 1),
		     -EINVAL, "RESET");
	if (udp) {
		assert_int_equal(usnic_group_modify(a.group, USNIC_GROUP_INIT, NULL), -EINVAL);
		a.address = add_flow(&a, USNIC_TRANSPORT_UDP);
	}
	move_up_to(&a, USNIC_GROUP_RTS);
	assert_reaches(&a, &b, &b.address);
	assert_reaches(&b, &a, &a.address);
}

static void a_released_number_stops_receiving_and_can_be_chosen(void **state)
{
	struct member a = make_member(open_site(), USNIC_TRANSPORT_ROCE, NULL);
	struct member peer = ready_member(USNIC_TRANSPORT_ROCE, NULL);
	struct member heir = { .site = a.site, .address = add_flow(&a, USNIC_TRANSPORT_ROCE) };
	const struct usnic_transport_spec chosen = { USNIC_TRANSPORT_ROCE,
						     .number = heir.address.number };
	const uint64_t errors = counter_of(peer.site, "send_err");

	(void)state;
	move_up_to(&a, USNIC_GROUP_RTS);
	assert_reaches(&peer, &a, &heir.address);
	assert_int_equal(usnic_group_create(a.site->pd, &usual_resources, &chosen, &heir.group),
			 -EINVAL);
	move_to(&a, USNIC_GROUP_RESET);
	move_up_to(&a, USNIC_GROUP_RTS);
	send_to(&peer, &heir.address, 1, 8);
	completed(&peer, SEND_CQ, 1, 0);
	await_counter(peer.site, "send_err", errors + 1);
	assert_reaches(&peer, &a, &a.address);

	assert_int_equal(usnic_group_create(a.site->pd, &usual_resources, &chosen, &heir.group), 0);
	move_up_to(&heir, USNIC_GROUP_RTS);
	assert_reaches(&peer, &heir, &heir.address);
}

static void the_first_datagram_follows_a_number_to_another_context(void **state)
{
	struct member former = ready_member(USNIC_TRANSPORT_ROCE, NULL);
	struct member peer = ready_member(USNIC_TRANSPORT_ROCE, NULL);
	struct member heir = { .site = open_site(), .address = former.address };
	const struct usnic_transport_spec chosen = { USNIC_TRANSPORT_ROCE,
						     .number = heir.address.number };

	(void)state;
	assert_reaches(&peer, &former, &former.address);
	usnic_group_destroy(former.group);
	assert_int_equal(usnic_group_create(heir.site->pd, &usual_resources, &chosen, &heir.group),
			 0);
	move_up_to(&heir, USNIC_GROUP_RTS);
	assert_reaches(&peer, &heir, &heir.address);
}

static void a_pending_error_lets_no_early_datagram_through(void **state)
{
	struct sockaddr_in at = { .sin_family = AF_INET,
				  .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	const struct usnic_transport_spec spec = {
		USNIC_TRANSPORT_UDP, .socket = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)
	};
	const int peer = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct pollfd failure = { .fd = spec.socket };
	struct member a = { .site = open_site() };
	socklen_t size = sizeof(at);

	(void)state;
	assert_return_code(bind(spec.socket, (struct sockaddr *)&at, size), errno);
	assert_return_code(bind(peer, (struct sockaddr *)&at, size), errno);
	assert_int_equal(usnic_group_create(a.site->pd, &usual_resources, &spec, &a.group), 0);
	move_to(&a, USNIC_GROUP_INIT);
	assert_return_code(getsockname(spec.socket, (struct sockaddr *)&at, &size), errno);
	assert_int_equal(sendto(peer, "x", 1, 0, (struct sockaddr *)&at, size), 1);
	assert_true(readable_within(spec.socket, PATIENCE_MS));

	/* Connected to itself, the peer keeps its port and refuses everyone else. */
	assert_return_code(getsockname(peer, (struct sockaddr *)&at, &size), errno);
	assert_return_code(connect(peer, (struct sockaddr *)&at, size), errno);
	assert_return_code(connect(spec.socket, (struct sockaddr *)&at, size), errno);
	assert_int_equal(send(spec.socket, "x", 1, 0), 1);
	assert_int_equal(poll(&failure, 1, PATIENCE_MS), 1);
	move_to(&a, USNIC_GROUP_RTR);
	assert_false(readable_within(spec.socket, 0));
	close(spec.socket);
	close(peer);
}

static void nothing_is_left_after_destroying_or_closing(void **state)
{
	const int before = open_descriptors();
	struct site *site = open_site();
	struct member a = make_member(site, USNIC_TRANSPORT_UDP, NULL);
	struct member b = make_member(site, USNIC_TRANSPORT_UDP, NULL);

	(void)state;
	move_up_to(&b, USNIC_GROUP_RTS);
	offer(&b, 1, 8);
	assert_fails(usnic_pd_free(site->pd), -EBUSY, "still has group");
	move_to(&a, USNIC_GROUP_ERR);
	usnic_group_destroy(a.group);
	assert_no_event(site);
	assert_int_equal(try_bind(&a.address), 0);
	release(site->context);
	assert_int_equal(try_bind(&b.address), 0);
	assert_int_equal(open_descriptors(), before);
}

static void a_deleted_device_flushes_and_wakes(void **state)
{
	struct member a;

	ASK(NULL, "dev", "add", "doomed");
	assert_int_equal(setenv("USNIC_DEVICE", "doomed", true), 0);
	a = ready_member(transport_of(state), NULL);
	unsetenv("USNIC_DEVICE");
	offer(&a, 1, 8);
	ASK(NULL, "dev", "delete", "doomed");
	completed(&a, RECV_CQ, 1, -ECANCELED);
	assert_fatal(&a);
	assert_int_equal(next_event(a.site).type, USNIC_ASYNC_DEVICE_FATAL);
	assert_int_not_equal(usnic_group_modify(a.group, USNIC_GROUP_RESET, NULL), 0);
	usnic_group_destroy(a.group);
	assert_int_equal(usnic_pd_free(a.site->pd), 0);
}

static void use_inherited(int socket, void *argument)
{
	const struct member *a = argument;
	struct usnic_completion completion;
	struct member own;

	meet(socket);
	assert_fails(usnic_poll(a->group, RECV_CQ, &completion, 1), -EBADF, "fork");
	assert_fails(usnic_wait(a->group, RECV_CQ, -1), -EBADF, "fork");
	assert_fails(usnic_group_modify(a->group, USNIC_GROUP_ERR, NULL), -EBADF, "fork");
	assert_fails(usnic_event_fd(a->site->context), -EBADF, "fork");
	own = ready_member(USNIC_TRANSPORT_UDP, NULL);
	usnic_close(a->site->context);
	assert_reaches(&own, &own, &own.address);
}

static void a_child_neither_uses_nor_keeps_its_parents_groups(void **state)
{
	struct member a = ready_member(transport_of(state), NULL);
	struct member b = ready_member(transport_of(state), NULL);
	struct member gone = make_member(a.site, USNIC_TRANSPORT_UDP, NULL);
	struct child *child;

	offer(&a, 1, 8);
	assert_int_equal(usnic_arm(a.group, RECV_CQ), 0);
	child = spawn(use_inherited, &a);
	usnic_group_destroy(gone.group);
	await_free_port(&gone.address);
	meet(child->socket);
	join(child);
	send_to(&b, &a.address, 2, 8);
	assert_true(readable_within(usnic_interrupt_fd(a.group, RECV_CQ), PATIENCE_MS));
	completed(&a, RECV_CQ, 1, 0);
}

static void an_operator_sees_the_rings_and_the_traffic(void **state)
{
	static const struct {
		const char *name;
		uint64_t growth;
	} counters[] = { { "sent_pkts", 1 },	{ "rcvd_pkts", 1 },  { "sent_bytes", 100 },
			 { "rcvd_bytes", 100 }, { "rdma_sends", 1 }, { "rdma_recvs", 1 } };
	struct member a = ready_member(transport_of(state), NULL);
	uint64_t before[ARRAY_SIZE(counters)];
	const char *dump;

	for (size_t i = 0; i < ARRAY_SIZE(counters); i++)
		before[i] = counter_of(a.site, counters[i].name);
	assert_reaches(&a, &a, &a.address);
	for (size_t i = 0; i < ARRAY_SIZE(counters); i++)
		assert_int_equal(counter_of(a.site, counters[i].name) - before[i],
				 counters[i].growth);

	send_to(&a, &a.address, 0xabc1, 70000);
	move_to(&a, USNIC_GROUP_INIT);
	send_to(&a, &a.address, 0xabc2, 321);
	offer(&a, 0xabc3, 654);
	dump = ASK(a.site, "-d", "qp", "show", "lqpn", qpn_text(&a));
	assert_non_null(strstr(dump, "abc1\""));
	assert_non_null(strstr(dump, "abc2\",\"length\":321"));
	assert_non_null(strstr(dump, "abc3\",\"length\":654"));
}

static void a_number_that_nobody_has_is_no_error(void **state)
{
	struct member a = ready_member(USNIC_TRANSPORT_ROCE, NULL);
	const struct usnic_address nobody = { a.address.ip, .number = 65000 };
	const uint64_t errors = counter_of(a.site, "send_err");

	(void)state;
	send_to(&a, &nobody, 1, 8);
	completed(&a, SEND_CQ, 1, 0);
	assert_int_equal(counter_of(a.site, "send_err"), errors + 1);
}

static void cqs_share_an_interrupt(void **state)
{
	const struct usnic_resource_spec shared = { 1, 1, TWO_CQS, .interrupts = 1 };
	struct member a = ready_member(USNIC_TRANSPORT_UDP, &shared);
	const int fd = usnic_interrupt_fd(a.group, 0);

	(void)state;
	assert_int_equal(usnic_arm(a.group, SEND_CQ), 0);
	assert_int_equal(usnic_arm(a.group, RECV_CQ), 0);
	assert_reaches(&a, &a, &a.address);
	assert_int_equal(usnic_arm(a.group, SEND_CQ), 0);
	assert_true(readable_within(fd, 0));
	assert_int_equal(usnic_arm(a.group, RECV_CQ), 0);
	assert_false(readable_within(fd, 0));
}

static void wait_for_receive(unsigned int index, void *argument)
{
	(void)index;
	assert_int_equal(usnic_wait(argument, RECV_CQ, -1), 0);
}

static void ignore(int signal)
{
	(void)signal;
}

static void a_wait_ends_by_time_by_signal_or_for_all_threads(void **state)
{
	const struct itimerval often = { { 0, 1000 }, { 0, 1000 } };
	struct member a = ready_member(USNIC_TRANSPORT_UDP, NULL);
	struct team *team;
	int error;

	(void)state;
	assert_fails(usnic_wait(a.group, RECV_CQ, 1), -ETIMEDOUT, "within 1 ms");
	signal(SIGALRM, ignore);
	setitimer(ITIMER_REAL, &often, NULL);
	error = usnic_wait(a.group, RECV_CQ, PATIENCE_MS);
	setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL);
	assert_int_equal(error, -EINTR);

	offer(&a, 1, 8);
	team = start_threads(3, wait_for_receive, a.group);
	assert_quiet(&a, RECV_CQ);
	send_to(&a, &a.address, 2, 8);
	join_threads(team);
}

static void bad_specs_are_refused_and_leave_nothing(void **state)
{
	static const struct {
		struct usnic_resource_spec spec;
		const char *cause;
	} bad[] = {
		{ { .rqs = 1, .cqs = 1 }, "WQs, not 0" },
		{ { .wqs = 1, .cqs = 1 }, "RQs, not 0" },
		{ { .wqs = 1, .rqs = 1 }, "CQs, not 0" },
		{ { 9, 1, .cqs = 1 }, "WQs, not 9" },
		{ { 1, 9, .cqs = 1 }, "RQs, not 9" },
		{ { 1, 1, .cqs = 17 }, "CQs, not 17" },
		{ { 1, 1, 1, .interrupts = 17 }, "interrupts, not 17" },
		{ { 1, 1, 1, .wq_size = 32769 }, "not 32769" },
		{ { 1, 1, 1, .rq_size = UINT32_MAX }, "at most 32768" },
		{ { 1, 1, 1, .reserved[9] = 1 }, "reserved" },
	};
	static const struct usnic_transport_spec malformed[] = {
		{ .transport = 0 },
		{ .transport = 3 },
		{ USNIC_TRANSPORT_ROCE, .number = 1 },
		{ USNIC_TRANSPORT_ROCE, .number = 65536 },
		{ USNIC_TRANSPORT_ROCE, .reserved[12] = 1 },
		{ USNIC_TRANSPORT_UDP, .number = 7000 },
	};
	struct site *site = open_site();
	const int before = open_descriptors();
	struct usnic_group *group = NULL;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_fails(usnic_group_create(site->pd, &bad[i].spec, &any_roce, &group), -EINVAL,
			     bad[i].cause);
	for (size_t i = 0; i < ARRAY_SIZE(malformed); i++)
		assert_int_equal(
			usnic_group_create(site->pd, &usual_resources, &malformed[i], &group),
			-EINVAL);
	assert_fails(usnic_group_create(site->pd, NULL, &any_roce, &group), -EINVAL, "resource");
	assert_fails(usnic_group_create(NULL, &usual_resources, &any_roce, &group), -EINVAL, "PD");
	assert_null(group);
	assert_int_equal(open_descriptors(), before);
	assert_int_equal(usnic_pd_free(site->pd), 0);
}

static void bad_sockets_are_refused_at_creation_and_later(void **state)
{
	struct member a = make_member(open_site(), USNIC_TRANSPORT_ROCE, NULL);
	const int before = open_descriptors();
	struct {
		int fd;
		int error;
	} bad[] = {
		{ -1, -ENOENT },
		{ open("/dev/null", O_RDONLY | O_CLOEXEC), -ENOENT },
		{ socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), -EINVAL },
		{ socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), -EPERM },
		{ socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), -EACCES },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		const struct usnic_transport_spec spec = { USNIC_TRANSPORT_UDP,
							   .socket = bad[i].fd };
		struct usnic_group *group;

		assert_int_equal(usnic_group_create(a.site->pd, &usual_resources, &spec, &group),
				 bad[i].error);
		assert_int_equal(usnic_group_modify(a.group, USNIC_GROUP_INIT, &spec),
				 bad[i].error);
		assert_int_equal(info_of(&a).state, USNIC_GROUP_RESET);
		assert_int_equal(usnic_group_modify(a.group, USNIC_GROUP_RESET, &spec), 0);
		assert_int_equal(info_of(&a).flow_count, 1);
		close_fd(&bad[i].fd);
	}
	assert_int_equal(open_descriptors(), before);
}

static void a_bad_request_posts_none_of_its_batch(void **state)
{
	struct member a = ready_member(transport_of(state), NULL);
	const bool udp = transport_of(state) == USNIC_TRANSPORT_UDP;
	const struct usnic_send bad[] = {
		{ .to = a.address, .flags = 1 },
		{ .to = a.address, .reserved[2] = 1 },
		{ .to = a.address, .length = 1 },
		{ .to = a.address, .flow = 1 },
		{ .to = { a.address.ip, .number = 0 } },
		{ .to = { a.address.ip, .number = udp ? 65536 : 0xffffff } },
		{ .to = { IN6ADDR_LOOPBACK_INIT, .number = udp ? a.address.number : 1 } },
	};
	const struct usnic_recv recvs[] = { { .id = 1 }, { .length = 1 }, { .flags = 1 } };

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		const struct usnic_send batch[] = { { .to = a.address }, bad[i] };

		assert_fails(usnic_post_send(a.group, 0, batch, 2), -EINVAL, "send 1 ");
	}
	assert_fails(usnic_post_recv(a.group, 0, recvs, 2), -EINVAL, "receive 1 has a length");
	assert_fails(usnic_post_recv(a.group, 0, recvs + 2, 1), -EINVAL, "receive 0 has flags");
	assert_reaches(&a, &a, &a.address);
}

static void what_is_not_there_is_named(void **state)
{
	const struct usnic_resource_spec least = { 1, 1, .cqs = 1 };
	struct member a = ready_member(USNIC_TRANSPORT_ROCE, &least);
	struct usnic_flow_info flow;
	struct usnic_port_info port;
	struct in6_addr ip;

	(void)state;
	assert_fails(usnic_post_send(a.group, 1, NULL, 0), -EINVAL, "no WQ 1");
	assert_fails(usnic_post_recv(a.group, 1, NULL, 0), -EINVAL, "no RQ 1");
	assert_fails(usnic_poll(a.group, 1, NULL, 0), -EINVAL, "no CQ 1");
	assert_fails(usnic_poll(a.group, 0, NULL, 1), -EINVAL, "NULL");
	assert_fails(usnic_wait(NULL, 0, 0), -EINVAL, "NULL");
	assert_fails(usnic_arm(a.group, 0), -EINVAL, "no interrupts");
	assert_fails(usnic_interrupt_fd(a.group, 0), -EINVAL, "no interrupt 0");
	assert_fails(usnic_group_query_flow(a.group, 1, &flow), -ENOENT, "no flow 1");
	assert_fails(usnic_group_modify(a.group, 256, NULL), -EINVAL, "256");
	assert_int_equal(usnic_query_port(a.site->context, &port), 0);
	assert_int_equal(port.state, USNIC_LINK_ACTIVE);
	assert_int_equal(port.mtu, MTU);
	assert_fails(usnic_query_gid(a.site->context, port.gid_count, &ip), -EINVAL, "no GID");
	usnic_group_destroy(NULL);
	assert_int_equal(usnic_pd_free(NULL), 0);
}

static void the_largest_group_works(void **state)
{
	const struct usnic_resource_spec most = {
		USNIC_GROUP_WQS_MAX,   USNIC_GROUP_RQS_MAX,  USNIC_GROUP_CQS_MAX,
		USNIC_GROUP_INTRS_MAX, USNIC_QUEUE_SIZE_MAX, .rq_size = USNIC_QUEUE_SIZE_MAX,
	};
	struct member a = make_member(open_site(), USNIC_TRANSPORT_ROCE, &most);
	struct usnic_send send = { .id = 2 };

	(void)state;
	for (int flows = 1; flows < USNIC_GROUP_FLOWS_MAX; flows++)
		send.to = add_flow(&a, USNIC_TRANSPORT_ROCE);
	assert_int_not_equal(usnic_group_modify(a.group, USNIC_GROUP_INIT, &any_roce), 0);
	move_up_to(&a, USNIC_GROUP_RTS);
	offer(&a, 1, 8);
	assert_int_equal(usnic_post_send(a.group, most.wqs - 1, &send, 1), 1);
	completed(&a, most.wqs - 1, 2, 0);
	assert_int_equal(completed(&a, most.wqs, 1, 0).flow, send.to.number);
}

static void addresses_are_read_and_written(void **state)
{
	static const char *const good[] = { "192.0.2.1:0", "[2001:db8::1]:7000",
					    "[ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff]:16777215" };
	static const char *const bad[] = {
		"",
		":1",
		"192.0.2.1",
		"192.0.2.1:",
		"192.0.2:1",
		"192.0.2.1:-1",
		"192.0.2.1: 1",
		"192.0.2.1:1x",
		"192.0.2.1:16777216",
		"::1:1",
		"[::1]",
		"[]:1",
		"[192.0.2.1]:1",
		"localhost:1",
	};
	char text[USNIC_ADDRESS_TEXT_SIZE];
	struct usnic_address address;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(good); i++) {
		assert_int_equal(usnic_address_parse(good[i], &address), 0);
		assert_int_equal(usnic_address_format(&address, text, strlen(good[i])), -ENOSPC);
		assert_int_equal(usnic_address_format(&address, text, strlen(good[i]) + 1), 0);
		assert_string_equal(text, good[i]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_fails(usnic_address_parse(bad[i], &address), -EINVAL, "is not");
	assert_int_equal(address.number, 16777215);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test_both_transports(every_move_leaves_the_flows_and_events_of_the_table),
		rig_test_both_transports(a_failed_group_flushes_and_can_be_used_again),
		rig_test(a_released_number_stops_receiving_and_can_be_chosen),
		rig_test_on_one_host(the_first_datagram_follows_a_number_to_another_context),
		rig_test_on_one_host(a_pending_error_lets_no_early_datagram_through),
		rig_test(nothing_is_left_after_destroying_or_closing),
		rig_test_both_transports(a_deleted_device_flushes_and_wakes),
		rig_test_both_transports(a_child_neither_uses_nor_keeps_its_parents_groups),
		rig_test_both_transports(an_operator_sees_the_rings_and_the_traffic),
		rig_test(a_number_that_nobody_has_is_no_error),
		rig_test(cqs_share_an_interrupt),
		rig_test(a_wait_ends_by_time_by_signal_or_for_all_threads),
		rig_test(bad_specs_are_refused_and_leave_nothing),
		rig_test(bad_sockets_are_refused_at_creation_and_later),
		rig_test_both_transports(a_bad_request_posts_none_of_its_batch),
		rig_test(what_is_not_there_is_named),
		rig_test(the_largest_group_works),
		rig_test(addresses_are_read_and_written),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
