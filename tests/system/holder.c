/*
 * holder [NAME [SPARE_QPS]]: makes the objects and pending work that test_show.py expects, prints
 * what it was granted as a line of JSON, and holds it all until its input ends.
 */
#include <err.h>
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

enum {
	DEPTH = 8,
	/* With these, the pending sends wrap around the end of the queue. */
	FINISHED_SENDS = 6,
	PENDING_SENDS = 3,
	PENDING_RECEIVES = 2,
	MESSAGE_SIZE = 100,
};

#define SEND_ID UINT64_C(0xfedcba9800000000)
#define RECEIVE_ID UINT64_C(0x1234567800000000)

static char memory[4096];
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_mr *mr;

static void require(bool succeeded, const char *what)
{
	if (!succeeded)
		err(EXIT_FAILURE, "%s", what);
}

static struct ibv_qp *create_qp(enum ibv_qp_type type)
{
	struct ibv_qp_init_attr attributes = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { DEPTH, DEPTH, 1, 1, 0 },
		.qp_type = type,
	};
	struct ibv_qp *qp = ibv_create_qp(pd, &attributes);

	require(qp, "ibv_create_qp");
	return qp;
}

static void move(struct ibv_qp *qp, struct ibv_qp_attr *attributes, enum ibv_qp_state state,
		 int mask)
{
	attributes->qp_state = state;
	require(ibv_modify_qp(qp, attributes, IBV_QP_STATE | mask) == 0, "ibv_modify_qp");
}

static void connect_qp(struct ibv_qp *qp, const struct ibv_qp *peer)
{
	struct ibv_qp_attr attributes = {
		.port_num = 1,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer->qp_num,
		.ah_attr = { .is_global = 1,
			     .port_num = 1,
			     .grh = { .sgid_index = 1, .hop_limit = 1 } },
		.min_rnr_timer = 20,
		.timeout = 18,
		.retry_cnt = 7,
		/* Without end, so a send that finds no receive stays pending. */
		.rnr_retry = 7,
	};

	require(ibv_query_gid(qp->context, 1, 1, &attributes.ah_attr.grh.dgid) == 0,
		"ibv_query_gid");
	move(qp, &attributes, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	move(qp, &attributes, IBV_QPS_RTR,
	     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	move(qp, &attributes, IBV_QPS_RTS,
	     IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
		     IBV_QP_MAX_QP_RD_ATOMIC);
}

static void post_send(struct ibv_qp *qp, uint64_t id)
{
	struct ibv_sge piece = { (uintptr_t)memory, MESSAGE_SIZE, mr->lkey };
	struct ibv_send_wr *bad, request = { .wr_id = id,
					     .sg_list = &piece,
					     .num_sge = 1,
					     .opcode = IBV_WR_SEND,
					     .send_flags = IBV_SEND_SIGNALED };

	require(ibv_post_send(qp, &request, &bad) == 0, "ibv_post_send");
}

static void post_receive(struct ibv_qp *qp, uint64_t id)
{
	struct ibv_sge piece = { (uintptr_t)memory + MESSAGE_SIZE, MESSAGE_SIZE, mr->lkey };
	struct ibv_recv_wr *bad, request = { .wr_id = id, .sg_list = &piece, .num_sge = 1 };

	require(ibv_post_recv(qp, &request, &bad) == 0, "ibv_post_recv");
}

static void await_completion(void)
{
	struct ibv_wc completion;
	int count;

	do
		count = ibv_poll_cq(cq, 1, &completion);
	while (count == 0);
	require(count == 1 && completion.status == IBV_WC_SUCCESS, "ibv_poll_cq");
}

static void open_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context;

	require(devices && devices[0], "ibv_get_device_list");
	context = ibv_open_device(devices[0]);
	require(context, "ibv_open_device");
	ibv_free_device_list(devices);
	pd = ibv_alloc_pd(context);
	require(pd, "ibv_alloc_pd");
	cq = ibv_create_cq(context, 4 * DEPTH, NULL, NULL, 0);
	require(cq, "ibv_create_cq");
	mr = ibv_reg_mr(pd, memory, sizeof(memory),
			IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
	require(mr, "ibv_reg_mr");
}

int main(int argc, char **argv)
{
	struct ibv_qp_attr initial = { .port_num = 1, .qkey = 0x11223344 };
	struct ibv_qp *sender, *receiver, *datagram;

	if (argc > 1)
		require(prctl(PR_SET_NAME, argv[1]) == 0, "prctl");
	open_device();
	sender = create_qp(IBV_QPT_RC);
	receiver = create_qp(IBV_QPT_RC);
	datagram = create_qp(IBV_QPT_UD);
	connect_qp(sender, receiver);
	connect_qp(receiver, sender);
	move(datagram, &initial, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);

	for (int i = 0; i < FINISHED_SENDS; i++) {
		post_receive(receiver, i);
		post_send(sender, i);
		await_completion();
		await_completion();
	}
	for (int i = 0; i < PENDING_SENDS; i++)
		post_send(sender, SEND_ID + i);
	for (int i = 0; i < PENDING_RECEIVES; i++)
		post_receive(sender, RECEIVE_ID + i);
	for (long spare = argc > 2 ? strtol(argv[2], NULL, 10) : 0; spare > 0; spare--)
		create_qp(IBV_QPT_RC);

	printf("{\"pid\": %d, \"sender\": %u, \"receiver\": %u, \"datagram\": %u, \"cqe\": %d, "
	       "\"rkey\": %u, \"iova\": %" PRIuPTR "}\n",
	       getpid(), sender->qp_num, receiver->qp_num, datagram->qp_num, cq->cqe, mr->rkey,
	       (uintptr_t)memory);
	fflush(stdout);
	while (getchar() != EOF)
		continue;
	/* Leaves the cleaning up to the daemon. */
	_Exit(EXIT_SUCCESS);
}
