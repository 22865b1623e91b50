/*
 * Sends, writes and reads over SRD between two hosts. Checks every byte and counts every message.
 *
 *     courier GID_INDEX MESSAGES STRAYS_TO -p PORT [HOST]
 *
 * Each message has a cell of its own on either side. Whoever is told of its arrival checks the cell
 * and blanks it, so a second copy shows even if it makes no completion.
 *
 * Unless STRAYS_TO is "-", the client first sends a few messages to a QP that does not exist at
 * that GID. It prints each one's status, and how many proper messages had finished before it.
 */
#include <arpa/inet.h>
#include <infiniband/efadv.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/interop/meeting.h"

#define CELL (20 * KIB)
enum {
	DEPTH = 128,
	STRAYS = 8,
	STRAY_QPN = 0xabcdef,
};

static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE,
					      IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ };

static struct meeting meeting;
static uint8_t gid_index;
static uint32_t messages;
static struct address stray_address = { .qpn = STRAY_QPN };
static bool has_strays;

static enum ibv_wr_opcode opcode_of(uint32_t message)
{
	return opcodes[message % ARRAY_SIZE(opcodes)];
}

static bool is_send(uint32_t message)
{
	return opcode_of(message) == IBV_WR_SEND || opcode_of(message) == IBV_WR_SEND_WITH_IMM;
}

static bool takes_a_receive(uint32_t message)
{
	return is_send(message) || opcode_of(message) == IBV_WR_RDMA_WRITE_WITH_IMM;
}

/* Every other send fills the MTU. */
static size_t length_of(uint32_t message)
{
	size_t longest = is_send(message) ? MTU : CELL;
	uint64_t seed = message + 1;

	if (is_send(message) && message % 4 < 2)
		return longest;
	return sizeof(message) + next_random(&seed) % (longest - sizeof(message));
}

/* The receives have the cells after the messages'. */
static uint8_t *cell_of(const struct endpoint *self, uint64_t index)
{
	return self->buffer + index * CELL;
}

static void write_message(uint8_t *cell, uint32_t message)
{
	memcpy(cell, &message, sizeof(message));
	fill(cell + sizeof(message), length_of(message) - sizeof(message), message);
}

static void take_message(uint8_t *cell, uint32_t message)
{
	assert_memory_equal(cell, &message, sizeof(message));
	assert_filled(cell + sizeof(message), length_of(message) - sizeof(message), message);
	blank(cell, length_of(message));
}

static int destroy_qp(void *qp)
{
	return ibv_destroy_qp(qp);
}

static struct ibv_qp *make_srd_qp(const struct node *node, struct ibv_cq *cq)
{
	struct efadv_qp_init_attr driver = { .driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD };
	struct ibv_qp_init_attr_ex init = {
		.qp_type = IBV_QPT_DRIVER,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { DEPTH, DEPTH, 1, 1, 0 },
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = node->pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |
				  IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
				  IBV_QP_EX_WITH_RDMA_READ,
	};
	struct ibv_qp *qp = efadv_create_qp_ex(node->context, &init, &driver, sizeof(driver));
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = PORT, .qkey = QKEY };

	defer(destroy_qp, qp);
	assert_int_equal(
		ibv_modify_qp(qp, &attr,
			      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY),
		0);
	attr.qp_state = IBV_QPS_RTR;
	assert_int_equal(ibv_modify_qp(qp, &attr, IBV_QP_STATE), 0);
	attr.qp_state = IBV_QPS_RTS;
	assert_int_equal(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN), 0);
	return qp;
}

static struct endpoint *make_self(void)
{
	struct endpoint *self = scratch(sizeof(*self));

	self->node = open_node();
	self->send_cq = self->recv_cq = make_cq(self->node, 2 * DEPTH, make_channel(self->node));
	self->size = (messages + DEPTH) * CELL;
	self->buffer = make_buffer(self->size);
	self->mr = make_mr(self->node, self->buffer, self->size, FULL_ACCESS);
	self->qp = make_srd_qp(self->node, self->send_cq);
	self->self = (struct address){ .buffer = (uintptr_t)self->buffer,
				       .rkey = self->mr->rkey,
				       .qpn = self->qp->qp_num };
	assert_int_equal(ibv_query_gid(self->node->context, PORT, gid_index, &self->self.gid[0]),
			 0);
	for (uint32_t message = 0; message < messages; message++)
		if ((opcode_of(message) == IBV_WR_RDMA_READ) != meeting.is_client)
			write_message(cell_of(self, message), message);
	return self;
}

static int destroy_ah(void *ah)
{
	return ibv_destroy_ah(ah);
}

/* An address has one GID here, of whatever index. */
static struct ibv_ah *ah_of(const struct endpoint *self, const struct address *to)
{
	struct ibv_ah_attr attr = { .grh = { .dgid = to->gid[0], .sgid_index = gid_index },
				    .is_global = true,
				    .port_num = PORT };

	return defer(destroy_ah, ibv_create_ah(self->node->pd, &attr));
}

static void post_message(const struct endpoint *self, uint32_t message, uint64_t wr_id,
			 struct ibv_ah *ah, const struct address *to)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(self->qp);
	uint64_t remote = to->buffer + message * CELL;

	ibv_wr_start(qp);
	qp->wr_id = wr_id;
	qp->wr_flags = IBV_SEND_SIGNALED;
	switch (opcode_of(message)) {
	case IBV_WR_SEND:
		ibv_wr_send(qp);
		break;
	case IBV_WR_SEND_WITH_IMM:
		ibv_wr_send_imm(qp, htonl(message));
		break;
	case IBV_WR_RDMA_WRITE:
		ibv_wr_rdma_write(qp, to->rkey, remote);
		break;
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		ibv_wr_rdma_write_imm(qp, to->rkey, remote, htonl(message));
		break;
	default:
		ibv_wr_rdma_read(qp, to->rkey, remote);
	}
	ibv_wr_set_sge(qp, self->mr->lkey, (uintptr_t)cell_of(self, message), length_of(message));
	ibv_wr_set_ud_addr(qp, ah, to->qpn, QKEY);
	assert_int_equal(ibv_wr_complete(qp), 0);
}

static void count_once(bool *seen, uint64_t message)
{
	assert_in_range(message, 0, messages - 1);
	assert_false(seen[message]);
	seen[message] = true;
}

static uint32_t post_strays(const struct endpoint *self)
{
	struct ibv_ah *ah = ah_of(self, &stray_address);

	for (uint32_t stray = 0; stray < STRAYS; stray++)
		post_message(self, 0, messages + stray, ah, &stray_address);
	return STRAYS;
}

static void ask(const struct endpoint *self, bool *seen)
{
	struct ibv_ah *ah = ah_of(self, &self->peer);
	uint32_t pending = has_strays ? post_strays(self) : 0;
	uint32_t posted = 0, finished = 0;

	for (; posted < messages || pending; pending--) {
		struct ibv_wc wc;

		for (; posted < messages && pending < DEPTH; posted++, pending++)
			post_message(self, posted, posted, ah, &self->peer);
		wc = sleep_for_completion(self->send_cq);
		if (wc.wr_id >= messages) {
			printf("stray: status %d after %u\n", wc.status, finished);
			continue;
		}
		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		count_once(seen, wc.wr_id);
		finished++;
		if (opcode_of(wc.wr_id) == IBV_WR_RDMA_READ)
			take_message(cell_of(self, wc.wr_id), wc.wr_id);
		else
			blank(cell_of(self, wc.wr_id), length_of(wc.wr_id));
	}
}

static void take_arrival(const struct endpoint *self, const struct ibv_wc *wc, bool *seen)
{
	uint8_t *cell = cell_of(self, wc->wr_id);
	uint32_t message = ntohl(wc->imm_data);

	assert_int_equal(wc->status, IBV_WC_SUCCESS);
	if (!(wc->wc_flags & IBV_WC_WITH_IMM))
		memcpy(&message, cell, sizeof(message));
	count_once(seen, message);
	assert_true(takes_a_receive(message));
	assert_int_equal(!(wc->wc_flags & IBV_WC_WITH_IMM), opcode_of(message) == IBV_WR_SEND);
	assert_int_equal(wc->opcode, is_send(message) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
	assert_int_equal(wc->byte_len, length_of(message));
	take_message(is_send(message) ? cell : cell_of(self, message), message);
}

static void serve(const struct endpoint *self, bool *seen)
{
	for (uint32_t message = 0; message < messages; message++) {
		struct ibv_wc wc;

		if (!takes_a_receive(message))
			continue;
		wc = sleep_for_completion(self->recv_cq);
		take_arrival(self, &wc, seen);
		post_recv(self, wc.wr_id, wc.wr_id * CELL, MTU);
	}
}

static void every_message_arrives_once(void **state)
{
	struct endpoint *self = make_self();
	bool *seen = scratch(messages);
	int fd = meeting_join(&meeting);

	(void)state;
	for (uint32_t cell = messages; cell < messages + DEPTH; cell++)
		post_recv(self, cell, cell * CELL, MTU);
	tell(fd, &self->self, sizeof(self->self));
	assert_int_equal(recv(fd, &self->peer, sizeof(self->peer), MSG_WAITALL),
			 sizeof(self->peer));
	(meeting.is_client ? ask : serve)(self, seen);
	meet(fd);
	expect_nothing(self->recv_cq);
	for (uint32_t message = 0; !meeting.is_client && message < messages; message++)
		if (!takes_a_receive(message))
			take_message(cell_of(self, message), message);
	assert_blank(self->buffer, self->size);
	close(fd);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = { rig_test(every_message_arrives_once) };
	bool understood = argc > 4 && meeting_parse(argc - 4, argv + 4, &meeting);

	if (understood) {
		gid_index = strtoul(argv[1], NULL, 10);
		messages = strtoul(argv[2], NULL, 10);
		has_strays = strcmp(argv[3], "-") != 0;
		understood =
			!has_strays || inet_pton(AF_INET6, argv[3], &stray_address.gid[0]) == 1;
	}
	if (!understood) {
		fputs("usage: courier GID_INDEX MESSAGES STRAYS_TO -p PORT [HOST]\n", stderr);
		return EXIT_FAILURE;
	}
	return cmocka_run_group_tests(tests, NULL, NULL);
}
