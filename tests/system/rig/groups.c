#include "tests/system/rig/groups.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

const struct usnic_resource_spec usual_resources = { 1, 1, TWO_CQS, .interrupts = TWO_CQS };
enum usnic_transport rig_roce = USNIC_TRANSPORT_ROCE, rig_udp = USNIC_TRANSPORT_UDP;

enum usnic_transport transport_of(void **state)
{
	return *(const enum usnic_transport *)*state;
}

static int close_context(void *context)
{
	usnic_close(context);
	return 0;
}

static void *open_context(void *unused)
{
	struct usnic_context *context = unused;

	assert_int_equal(usnic_open(NULL, &context), 0);
	return context;
}

struct site *open_site(void)
{
	struct site *site = scratch(sizeof(*site));

	site->far = next_host_is_far();
	site->context = defer(close_context, run_on_host(site->far, open_context, NULL));
	assert_int_equal(usnic_pd_alloc(site->context, &site->pd), 0);
	assert_int_equal(usnic_query_gid(site->context, default_path.gid_index, &site->ip), 0);
	assert_int_equal(usnic_query_gid(site->context, GID_IPV4, &site->ipv4), 0);
	return site;
}

struct sockaddr_in sockaddr_of(const struct usnic_address *address)
{
	return (struct sockaddr_in){ .sin_family = AF_INET,
				     .sin_port = htons(address->number),
				     .sin_addr.s_addr = address->ip.s6_addr32[3] };
}

static int close_socket(void *fd)
{
	return close(*(int *)fd);
}

static void *open_socket(void *fd)
{
	*(int *)fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	return fd;
}

int *make_socket(const struct site *site, struct usnic_address *ret_address)
{
	struct sockaddr_in bound = sockaddr_of(&(struct usnic_address){ .ip = site->ipv4 });
	socklen_t size = sizeof(bound);
	int *fd = defer(close_socket, run_on_host(site->far, open_socket, scratch(sizeof(*fd))));

	assert_return_code(bind(*fd, (struct sockaddr *)&bound, size), errno);
	assert_return_code(getsockname(*fd, (struct sockaddr *)&bound, &size), errno);
	*ret_address = (struct usnic_address){ .ip = site->ipv4, .number = ntohs(bound.sin_port) };
	return fd;
}

struct usnic_group_info info_of(const struct member *member)
{
	struct usnic_group_info info;

	assert_int_equal(usnic_group_query(member->group, &info), 0);
	return info;
}

/* Creates the group with the flow, or else adds it. */
static struct usnic_address bring_flow(struct member *member, enum usnic_transport transport,
				       const struct usnic_resource_spec *resources)
{
	struct usnic_address address = { .ip = member->site->ip };
	int *fd = transport == USNIC_TRANSPORT_UDP ? make_socket(member->site, &address) : NULL;
	const struct usnic_transport_spec spec = { transport, .socket = fd ? *fd : -1 };
	struct usnic_flow_info flow;

	if (resources ? usnic_group_create(member->site->pd, resources, &spec, &member->group)
		      : usnic_group_modify(member->group, USNIC_GROUP_INIT, &spec))
		fail_msg("%s", usnic_last_error());
	assert_int_equal(
		usnic_group_query_flow(member->group, info_of(member).flow_count - 1, &flow), 0);
	assert_int_equal(flow.transport, transport);
	if (fd) {
		assert_memory_equal(&flow.address, &address, sizeof(address));
		release(fd);
	}
	address.number = flow.address.number;
	return address;
}

struct member make_member(struct site *site, enum usnic_transport transport,
			  const struct usnic_resource_spec *resources)
{
	struct member member = { .site = site };

	member.address = bring_flow(&member, transport, resources ?: &usual_resources);
	assert_int_equal(info_of(&member).qpn, member.address.number);
	return member;
}

struct usnic_address add_flow(const struct member *member, enum usnic_transport transport)
{
	struct member same = *member;

	return bring_flow(&same, transport, NULL);
}

void move_to(const struct member *member, enum usnic_group_state state)
{
	if (usnic_group_modify(member->group, state, NULL))
		fail_msg("%s", usnic_last_error());
	assert_int_equal(info_of(member).state, state);
}

void move_up_to(const struct member *member, enum usnic_group_state state)
{
	for (uint32_t next = info_of(member).state + 1; next <= state; next++)
		move_to(member, next);
}

struct member ready_member(enum usnic_transport transport,
			   const struct usnic_resource_spec *resources)
{
	struct member member = make_member(open_site(), transport, resources);

	move_up_to(&member, USNIC_GROUP_RTS);
	return member;
}

void send_to(const struct member *from, const struct usnic_address *to, uint64_t id, size_t length)
{
	void *data = scratch(length + 1);
	const struct usnic_send send = { id, data, length, .to = *to };

	fill(data, length, id);
	assert_int_equal(usnic_post_send(from->group, 0, &send, 1), 1);
}

/* One blank byte follows the buffer. */
void *offer(const struct member *at, uint64_t id, size_t length)
{
	const struct usnic_recv recv = { id, scratch(length + 1), .length = length };

	blank(recv.data, length + 1);
	assert_int_equal(usnic_post_recv(at->group, 0, &recv, 1), 1);
	return recv.data;
}

struct usnic_completion completed(const struct member *at, unsigned int cq, uint64_t id, int status)
{
	struct usnic_completion completion;

	assert_int_equal(usnic_wait(at->group, cq, PATIENCE_MS), 0);
	assert_int_equal(usnic_poll(at->group, cq, &completion, 1), 1);
	assert_int_equal(completion.id, id);
	assert_int_equal(completion.status, status);
	return completion;
}

void assert_quiet(const struct member *at, unsigned int cq)
{
	assert_int_equal(usnic_wait(at->group, cq, QUIET_MS), -ETIMEDOUT);
}

void assert_reaches(const struct member *from, const struct member *to,
		    const struct usnic_address *by)
{
	static uint64_t id = 1000;
	const size_t length = 100;
	const void *data = offer(to, ++id, length);
	struct usnic_completion sent, received;

	send_to(from, by, id, length);
	sent = completed(from, SEND_CQ, id, 0);
	assert_int_equal(sent.kind, USNIC_COMPLETION_SEND);
	assert_int_equal(sent.length, length);
	assert_int_equal(sent.flow, from->address.number);
	assert_memory_equal(&sent.peer, by, sizeof(*by));
	received = completed(to, RECV_CQ, id, 0);
	assert_int_equal(received.kind, USNIC_COMPLETION_RECV);
	assert_int_equal(received.length, length);
	assert_int_equal(received.flow, by->number);
	assert_memory_equal(&received.peer, &from->address, sizeof(from->address));
	assert_filled(data, length, id);
}

struct usnic_async_event next_event(const struct site *site)
{
	struct usnic_async_event event;

	assert_true(readable_within(usnic_event_fd(site->context), PATIENCE_MS));
	assert_int_equal(usnic_read_event(site->context, &event), 0);
	return event;
}

static void *output_of(void *argument)
{
	char *const *words = argument;
	int file = memfd_create("output", MFD_CLOEXEC);
	posix_spawn_file_actions_t actions;
	struct stat written;
	int status = -1;
	char *text;
	pid_t pid;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, file, STDOUT_FILENO);
	assert_int_equal(posix_spawnp(&pid, words[0], &actions, NULL, words, environ), 0);
	posix_spawn_file_actions_destroy(&actions);
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_int_equal(status, 0);
	assert_return_code(fstat(file, &written), errno);
	text = scratch(written.st_size + 1);
	assert_int_equal(pread(file, text, written.st_size, 0), written.st_size);
	close_fd(&file);
	return text;
}

const char *ask_ctl(const struct site *site, const char *const *words)
{
	return run_on_host(site && site->far, output_of, (void *)words);
}

const char *qpn_text(const struct member *member)
{
	const size_t size = sizeof("16777215");
	char *text = scratch(size);

	(void)snprintf(text, size, "%u", member->address.number);
	return text;
}

uint64_t counter_of(const struct site *site, const char *name)
{
	const char *at;
	char key[64];

	(void)snprintf(key, sizeof(key), "\"%s\":", name);
	at = strstr(ASK(site, "stat", "show", usnic_device_name(site->context)), key);
	assert_non_null(at);
	return at ? strtoull(at + strlen(key), NULL, 10) : 0;
}

void await_counter(const struct site *site, const char *name, uint64_t value)
{
	const int64_t deadline = now_ms() + PATIENCE_MS;
	uint64_t now;

	while ((now = counter_of(site, name)) < value && now_ms() < deadline)
		continue;
	assert_int_equal(now, value);
}

void check_cause(const char *cause, const char *file, int line)
{
	if (strstr(usnic_last_error(), cause))
		return;
	print_error("\"%s\" does not mention \"%s\"\n", usnic_last_error(), cause);
	_fail(file, line);
}
