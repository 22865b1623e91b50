/*
 * Usage: churner [PORT]
 * Connects, writes and disconnects, over and over. It prints its pid and port, then reads counts
 * from its input, and prints the total after that many more rounds. With no PORT it is the server.
 */
#include <endian.h>
#include <err.h>
#include <rdma/rdma_verbs.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct target {
	uint64_t address;
	uint32_t rkey;
};

static uint64_t word;

static void must(int failed, const char *what)
{
	if (failed)
		err(EXIT_FAILURE, "%s", what);
}

static struct rdma_cm_id *make_endpoint(const char *port, int flags)
{
	struct ibv_qp_init_attr attr = { .cap = { .max_send_wr = 1, .max_send_sge = 1 },
					 .sq_sig_all = 1 };
	const struct rdma_addrinfo hints = { .ai_flags = flags };
	struct rdma_addrinfo *place;
	struct rdma_cm_id *id;

	must(rdma_getaddrinfo("127.0.0.1", port, &hints, &place), "rdma_getaddrinfo");
	must(rdma_create_ep(&id, place, NULL, &attr), "rdma_create_ep");
	rdma_freeaddrinfo(place);
	return id;
}

static void finish(struct rdma_cm_id *id, struct ibv_mr *mr)
{
	must(rdma_disconnect(id), "rdma_disconnect");
	must(rdma_dereg_mr(mr), "rdma_dereg_mr");
	rdma_destroy_ep(id);
}

static void serve(struct rdma_cm_id *listener, uint64_t round)
{
	struct target target = { .address = (uintptr_t)&word };
	struct rdma_conn_param param = { .private_data = &target,
					 .private_data_len = sizeof(target) };
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;
	struct ibv_mr *mr;

	must(rdma_get_request(listener, &id), "rdma_get_request");
	mr = rdma_reg_write(id, &word, sizeof(word));
	must(!mr, "rdma_reg_write");
	target.rkey = mr->rkey;
	must(rdma_accept(id, &param), "rdma_accept");
	must(rdma_get_cm_event(id->channel, &event), "rdma_get_cm_event");
	if (event->event != RDMA_CM_EVENT_DISCONNECTED || word != round)
		errx(EXIT_FAILURE, "round %ju ended with %s and the word %ju", (uintmax_t)round,
		     rdma_event_str(event->event), (uintmax_t)word);
	rdma_ack_cm_event(event);
	finish(id, mr);
}

static void call(const char *port, uint64_t round)
{
	struct rdma_cm_id *id = make_endpoint(port, 0);
	struct ibv_mr *mr = rdma_reg_msgs(id, &word, sizeof(word));
	struct target target;
	struct ibv_wc wc;

	must(!mr, "rdma_reg_msgs");
	must(rdma_connect(id, NULL), "rdma_connect");
	memcpy(&target, id->event->param.conn.private_data, sizeof(target));
	word = round;
	must(rdma_post_write(id, NULL, &word, sizeof(word), mr, 0, target.address, target.rkey),
	     "rdma_post_write");
	must(rdma_get_send_comp(id, &wc) != 1, "rdma_get_send_comp");
	if (wc.status != IBV_WC_SUCCESS)
		errx(EXIT_FAILURE, "the write ended with %s", ibv_wc_status_str(wc.status));
	finish(id, mr);
}

int main(int argc, char **argv)
{
	struct rdma_cm_id *listener = argc > 1 ? NULL : make_endpoint("0", RAI_PASSIVE);
	uint64_t rounds = 0;
	char line[32];

	setlinebuf(stdout);
	must(listener && rdma_listen(listener, 1), "rdma_listen");
	printf("%d %d ready\n", getpid(), listener ? be16toh(rdma_get_src_port(listener)) : 0);
	while (fgets(line, sizeof(line), stdin)) {
		for (long left = strtol(line, NULL, 10); left > 0; left--) {
			if (listener)
				serve(listener, ++rounds);
			else
				call(argv[1], ++rounds);
		}
		printf("done %ju rounds\n", (uintmax_t)rounds);
	}
	if (listener)
		rdma_destroy_ep(listener);
	return EXIT_SUCCESS;
}
