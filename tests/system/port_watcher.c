/*
 * port_watcher [GID_INDEX:PATH_MTU]...
 *
 * Connects an RC QP to itself for each argument, and prints the port as a line of JSON. Once it has
 * read a line, it does the same for each asynchronous event.
 */
#include <arpa/inet.h>
#include <err.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>

enum {
	PORT = 1
};

static void check(int failed, const char *what)
{
	if (failed)
		errx(EXIT_FAILURE, "%s failed", what);
}

static void connect_qp(struct ibv_pd *pd, struct ibv_cq *cq, char *word)
{
	struct ibv_qp_init_attr init = { .qp_context = word,
					 .send_cq = cq,
					 .recv_cq = cq,
					 .cap = { 1, 1, 1, 1, 0 },
					 .qp_type = IBV_QPT_RC };
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT,
				    .port_num = PORT,
				    .path_mtu = IBV_MTU_256,
				    .ah_attr = { .is_global = 1, .port_num = PORT } };
	struct ibv_global_route *route = &attr.ah_attr.grh;
	struct ibv_qp *qp = ibv_create_qp(pd, &init);
	char *mtu;

	check(!qp, "ibv_create_qp");
	route->sgid_index = strtoul(word, &mtu, 10);
	while (128UL << attr.path_mtu < strtoul(mtu + 1, NULL, 10))
		attr.path_mtu++;
	check(ibv_query_gid(pd->context, PORT, route->sgid_index, &route->dgid), "ibv_query_gid");
	check(ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
	      "moving to INIT");
	attr.qp_state = IBV_QPS_RTR;
	attr.dest_qp_num = qp->qp_num;
	check(ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				    IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				    IBV_QP_MIN_RNR_TIMER),
	      "moving to RTR");
}

static void print_port(struct ibv_context *context, const char *event)
{
	struct ibv_port_attr port;

	check(ibv_query_port(context, PORT, &port), "ibv_query_port");
	printf("{\"event\": \"%s\", \"state\": \"%s\", \"mtu\": %u, \"gids\": [", event,
	       ibv_port_state_str(port.state), 128U << port.active_mtu);
	for (int index = 0; index < port.gid_tbl_len; index++) {
		char text[INET6_ADDRSTRLEN];
		union ibv_gid gid;

		check(ibv_query_gid(context, PORT, index, &gid), "ibv_query_gid");
		printf("%s\"%s\"", index ? ", " : "",
		       inet_ntop(AF_INET6, &gid, text, sizeof(text)));
	}
	puts("]}");
	check(fflush(stdout), "writing");
}

static const char *name_of(const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_QP_FATAL:
		return event->element.qp->qp_context;
	case IBV_EVENT_PORT_ACTIVE:
		return "active";
	case IBV_EVENT_PORT_ERR:
		return "error";
	case IBV_EVENT_GID_CHANGE:
		return "gid";
	default:
		return ibv_event_type_str(event->event_type);
	}
}

int main(int argc, char **argv)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;
	struct ibv_async_event event;
	struct ibv_pd *pd;
	struct ibv_cq *cq;

	check(!context, "opening a device");
	ibv_free_device_list(devices);
	pd = ibv_alloc_pd(context);
	cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	check(!pd || !cq, "making a PD and a CQ");
	for (int i = 1; i < argc; i++)
		connect_qp(pd, cq, argv[i]);
	print_port(context, "ready");
	check(getchar() == EOF, "reading");
	for (;;) {
		check(ibv_get_async_event(context, &event), "ibv_get_async_event");
		print_port(context, name_of(&event));
		ibv_ack_async_event(&event);
	}
}
