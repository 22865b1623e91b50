#include "tests/system/rig/cm.h"

#include <arpa/inet.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

struct sockaddr *ip_address(const char *text, uint16_t port)
{
	struct sockaddr_storage *address = scratch(sizeof(*address));
	struct sockaddr_in6 *six = (struct sockaddr_in6 *)address;
	struct sockaddr_in *four = (struct sockaddr_in *)address;

	address->ss_family = strchr(text, ':') ? AF_INET6 : AF_INET;
	four->sin_port = htons(port);
	assert_int_equal(inet_pton(address->ss_family, text,
				   address->ss_family == AF_INET ? (void *)&four->sin_addr
								 : (void *)&six->sin6_addr),
			 1);
	return (struct sockaddr *)address;
}

void assert_address(const struct sockaddr *address, const char *text, uint16_t port)
{
	const struct sockaddr *expected = ip_address(text, port);

	assert_non_null(address);
	assert_memory_equal(address, expected,
			    expected->sa_family == AF_INET ? sizeof(struct sockaddr_in)
							   : sizeof(struct sockaddr_in6));
}

uint16_t port_of(struct rdma_cm_id *id)
{
	return ntohs(rdma_get_src_port(id));
}

static int destroy_event_channel(void *channel)
{
	rdma_destroy_event_channel(channel);
	return 0;
}

static int destroy_id(void *id)
{
	rdma_destroy_qp(id);
	rdma_destroy_srq(id);
	return rdma_destroy_id(id);
}

struct rdma_event_channel *make_event_channel(void)
{
	return defer(destroy_event_channel, rdma_create_event_channel());
}

struct rdma_cm_id *own_id(struct rdma_cm_id *id)
{
	return defer(destroy_id, id);
}

struct rdma_cm_id *make_id(struct rdma_event_channel *channel, enum rdma_port_space space)
{
	struct rdma_cm_id *id = NULL;

	assert_done(rdma_create_id(channel, &id, NULL, space));
	return own_id(id);
}

struct rdma_cm_id *make_listener(const char *text, enum rdma_port_space space)
{
	struct rdma_cm_id *id = make_id(make_event_channel(), space);

	assert_done(rdma_bind_addr(id, ip_address(text, 0)));
	assert_done(rdma_listen(id, 0));
	return id;
}

void route_to_address(struct rdma_cm_id *id, struct sockaddr *address)
{
	assert_done(rdma_resolve_addr(id, NULL, address, RESOLVE_MS));
	expect_cm(id, RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_done(rdma_resolve_route(id, RESOLVE_MS));
	expect_cm(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

struct rdma_cm_id *make_routed(const char *text, uint16_t port, enum rdma_port_space space)
{
	struct rdma_cm_id *id = make_id(make_event_channel(), space);

	route_to_address(id, ip_address(text, port));
	return id;
}

struct ibv_qp_init_attr small_qp(enum ibv_qp_type type)
{
	return (struct ibv_qp_init_attr){
		.cap = { .max_send_wr = 6, .max_recv_wr = 6, .max_send_sge = 1, .max_recv_sge = 1 },
		.qp_type = type,
		.sq_sig_all = true,
	};
}

struct rdma_cm_id *with_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = small_qp(id->qp_type);

	assert_done(rdma_create_qp(id, NULL, &attr));
	return id;
}

struct ibv_qp_attr attributes_of(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_int_equal(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init), 0);
	return attr;
}

struct seen check_cm_event(struct rdma_cm_id *id, enum rdma_cm_event_type type, const char *file,
			   int line)
{
	struct rdma_cm_event *event = NULL;
	struct seen seen = { 0 };

	if (!readable_within(id->channel->fd, PATIENCE_MS)) {
		print_error("%s did not come\n", rdma_event_str(type));
		_fail(file, line);
	}
	assert_done(rdma_get_cm_event(id->channel, &event));
	seen.event = *event;
	if (event->param.conn.private_data_len)
		memcpy(seen.data, event->param.conn.private_data,
		       event->param.conn.private_data_len);
	assert_done(rdma_ack_cm_event(event));
	if (seen.event.event != type || (seen.event.listen_id ?: seen.event.id) != id) {
		print_error("expected %s for %p, got %s with status %d for %p\n",
			    rdma_event_str(type), (void *)id, rdma_event_str(seen.event.event),
			    seen.event.status, (void *)seen.event.id);
		_fail(file, line);
	}
	return seen;
}

struct rdma_cm_id *next_request(struct rdma_cm_id *listener, struct seen *ret_seen)
{
	struct seen seen = expect_cm(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
	struct rdma_event_channel *channel = make_event_channel();
	struct rdma_cm_id *id = own_id(seen.event.id);

	assert_ptr_equal(id->channel, listener->channel);
	assert_done(rdma_migrate_id(id, channel));
	if (ret_seen)
		*ret_seen = seen;
	return id;
}

void expect_no_more(struct rdma_cm_id *id)
{
	while (readable_within(id->channel->fd, QUIET_MS))
		expect_cm(id, RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

struct connection connect_to(struct rdma_cm_id *listener, const char *text)
{
	struct connection made = { .listener = listener };

	made.active = with_qp(make_routed(text, port_of(listener), listener->ps));
	assert_done(rdma_connect(made.active, NULL));
	made.passive = with_qp(next_request(listener, NULL));
	assert_done(rdma_accept(made.passive, NULL));
	expect_cm(made.active, RDMA_CM_EVENT_ESTABLISHED);
	expect_cm(made.passive, RDMA_CM_EVENT_ESTABLISHED);
	return made;
}

struct connection make_connection(void)
{
	return connect_to(make_listener("127.0.0.1", RDMA_PS_TCP), "127.0.0.1");
}

struct ibv_mr *buffer_on(struct rdma_cm_id *id, size_t size)
{
	const struct node node = { id->verbs, id->pd };

	return make_mr(&node, make_buffer(size), size, FULL_ACCESS);
}

struct ibv_mr *receive_on(struct rdma_cm_id *id, uint64_t wr_id)
{
	struct ibv_mr *mr = buffer_on(id, MTU + GRH_SIZE);

	assert_done(rdma_post_recv(id, (void *)(uintptr_t)wr_id, mr->addr, mr->length, mr));
	return mr;
}

void assert_carries(struct rdma_cm_id *from, struct rdma_cm_id *to)
{
	struct ibv_mr *target = receive_on(to, 1);
	struct ibv_mr *source = buffer_on(from, MTU);

	fill(source->addr, MTU, source->lkey);
	assert_done(rdma_post_send(from, (void *)2, source->addr, MTU, source, 0));
	assert_int_equal(expect_success(to->recv_cq, 1).byte_len, MTU);
	expect_success(from->send_cq, 2);
	assert_filled(target->addr, MTU, source->lkey);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	(void)status;
	(void)kind;
	(void)place;
	return remove(path);
}

static int remove_directory(void *path)
{
	int error = nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);

	free(path);
	return error;
}

char *make_runtime_dir(void)
{
	char path[] = "/tmp/usnic-XXXXXX";

	assert_non_null(mkdtemp(path));
	return defer(remove_directory, strdup(path));
}

static void be_daemon(int socket, void *argument)
{
	char number[16];

	(void)argument;
	(void)snprintf(number, sizeof(number), "%d", dup(socket));
	execlp("usnicd", "usnicd", "--bus", "none", "--ready-fd", number, NULL);
	fail();
}

struct child *start_daemon(void)
{
	struct child *daemon = spawn(be_daemon, NULL);
	char newline;

	hear(daemon->socket, &newline, sizeof(newline));
	return daemon;
}
