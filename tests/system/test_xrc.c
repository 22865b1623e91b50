/* XRC domains, their SRQs, and the handles of their target QPs. */
#include "tests/system/rig/rig.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
	LENGTH = 5000
};

/* Side a is the initiator, and side b the target. */
struct domain {
	struct pair pair;
	struct node *node;
	struct ibv_xrcd *xrcd;
	struct ibv_srq *srq;
};

static int close_file(void *fd)
{
	return close(*(int *)fd);
}

static int make_file(void)
{
	int *fd = scratch(sizeof(*fd));

	*fd = memfd_create("domain", MFD_CLOEXEC);
	assert_return_code(*fd, errno);
	defer(close_file, fd);
	return *fd;
}

static struct ibv_xrcd *open_xrcd(const struct node *node, int fd, int flags)
{
	struct ibv_xrcd *xrcd = try_open_xrcd(node, fd, flags);

	assert_non_null(xrcd);
	return xrcd;
}

static struct domain make_domain(int fd)
{
	struct domain domain = { .node = open_node() };

	domain.xrcd = open_xrcd(domain.node, fd, O_CREAT);
	domain.pair = pair_of(make_xrc_endpoint(open_node(), NULL),
			      make_xrc_endpoint(domain.node, domain.xrcd));
	domain.srq = make_xrc_srq(domain.node, domain.xrcd, domain.pair.b->recv_cq);
	connect_pair(domain.pair, &default_path);
	return domain;
}

static void send_to(struct pair pair, struct ibv_srq *srq, enum ibv_wc_status status)
{
	struct request request;

	prepare(&request, pair.a, IBV_WR_SEND, 1, 0, LENGTH);
	request.wr.qp_type.xrc.remote_srqn = number_of(srq);
	submit(pair.a, &request);
	expect(pair.a->send_cq, 1, status);
}

static void assert_reaches(struct pair pair, struct ibv_srq *srq, struct ibv_cq *cq)
{
	fill(pair.a->buffer, LENGTH, number_of(srq));
	blank(pair.b->buffer, LENGTH);
	post_shared(srq, pair.b, 2, 0, LENGTH);
	send_to(pair, srq, IBV_WC_SUCCESS);
	assert_int_equal(expect_success(cq, 2).qp_num, pair.b->self.qpn);
	assert_filled(pair.b->buffer, LENGTH, number_of(srq));
}

static struct ibv_qp *open_qp(struct ibv_xrcd *xrcd, uint32_t qpn, enum ibv_qp_type type)
{
	struct ibv_qp_open_attr attr = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE |
			     IBV_QP_OPEN_ATTR_CONTEXT,
		.qp_num = qpn,
		.xrcd = xrcd,
		.qp_context = xrcd,
		.qp_type = type,
	};

	return ibv_open_qp(xrcd->context, &attr);
}

static void a_request_chooses_among_the_srqs_of_the_domain(void **state)
{
	struct domain domain = make_domain(-1);
	struct ibv_cq *cq = make_cq(domain.node, 4, NULL);
	struct ibv_xrcd *other = open_xrcd(domain.node, -1, O_CREAT);
	struct ibv_srq *foreign = make_xrc_srq(domain.node, other, cq);

	(void)state;
	assert_reaches(domain.pair, make_xrc_srq(domain.node, domain.xrcd, cq), cq);
	assert_reaches(domain.pair, domain.srq, domain.pair.b->recv_cq);
	post_shared(foreign, domain.pair.b, 3, 0, LENGTH);
	blank(domain.pair.b->buffer, LENGTH);
	send_to(domain.pair, foreign, IBV_WC_REM_INV_REQ_ERR);
	assert_blank(domain.pair.b->buffer, LENGTH);
}

static void each_half_has_only_its_own_queue_and_attributes(void **state)
{
	struct pair pair = make_domain(-1).pair;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	struct request request;

	(void)state;
	assert_int_equal(ibv_query_qp(pair.a->qp, &attr, IBV_QP_STATE, &init), 0);
	assert_int_equal(init.qp_type, IBV_QPT_XRC_SEND);
	assert_null(init.recv_cq);
	assert_true(init.cap.max_send_wr > 0 && init.cap.max_recv_wr == 0);
	assert_true(attr.max_rd_atomic > 0 && attr.max_dest_rd_atomic == 0);
	assert_int_equal(ibv_query_qp(pair.b->qp, &attr, IBV_QP_STATE, &init), 0);
	assert_int_equal(init.qp_type, IBV_QPT_XRC_RECV);
	assert_int_equal(attr.qp_state, IBV_QPS_RTS);
	assert_int_equal(attr.dest_qp_num, pair.a->self.qpn);
	assert_true(init.cap.max_send_wr == 0 && init.cap.max_recv_wr == 0);
	assert_true(attr.max_rd_atomic == 0 && attr.max_dest_rd_atomic > 0);

	prepare(&request, pair.b, IBV_WR_SEND, 1, 0, 0);
	assert_refused(try_post(pair.b, &request), EINVAL, "ibv_post_send", "no send queue");
	assert_refused(try_post_recv(pair.a, 1, NULL, 0), EINVAL, "ibv_post_recv", "SRQ");
	assert_refused(try_post_recv(pair.b, 1, NULL, 0), EINVAL, "ibv_post_recv", "SRQ");
}

static void a_file_names_one_domain_in_a_context(void **state)
{
	const int fd = make_file();
	struct domain domain = make_domain(fd);
	struct ibv_cq *cq = domain.pair.b->recv_cq;

	(void)state;
	assert_reaches(domain.pair, make_xrc_srq(domain.node, open_xrcd(domain.node, fd, 0), cq),
		       cq);
	release(open_xrcd(domain.node, fd, O_CREAT));
	assert_reaches(domain.pair, domain.srq, cq);
	assert_refused(errno_of(try_open_xrcd(domain.node, fd, O_CREAT | O_EXCL)), EEXIST,
		       "ibv_open_xrcd", "already");
}

static void a_domain_has_to_be_made_before_it_is_opened(void **state)
{
	struct ibv_xrcd_init_attr no_mask = { .fd = -1, .oflags = O_CREAT };
	struct node *node = open_node();
	const int fd = make_file();

	(void)state;
	release(open_xrcd(node, fd, O_CREAT | O_EXCL));
	assert_refused(errno_of(try_open_xrcd(node, fd, 0)), EAGAIN, "ibv_open_xrcd", "O_CREAT");
	assert_refused(errno_of(try_open_xrcd(node, -1, 0)), EINVAL, "ibv_open_xrcd", "O_CREAT");
	assert_refused(errno_of(try_open_xrcd(node, -2, O_CREAT)), EBADF, "ibv_open_xrcd",
		       "descriptor");
	assert_refused(errno_of(ibv_open_xrcd(node->context, &no_mask)), EINVAL, "ibv_open_xrcd",
		       "comp_mask");
}

struct name {
	int fd;
	uint32_t qpn;
};

static void try_to_share(int socket, void *argument)
{
	const struct name *name = argument;
	struct node *node = open_node();

	(void)socket;
	assert_refused(errno_of(try_open_xrcd(node, name->fd, 0)), EOPNOTSUPP, "ibv_open_xrcd",
		       "cannot be shared");
	assert_refused(errno_of(try_open_xrcd(node, name->fd, O_CREAT | O_EXCL)), EEXIST,
		       "ibv_open_xrcd", "already");
	assert_refused(
		errno_of(open_qp(open_xrcd(node, name->fd, O_CREAT), name->qpn, IBV_QPT_XRC_RECV)),
		EOPNOTSUPP, "ibv_open_qp", "cannot be shared");
}

static void sharing_with_another_process_or_context_is_refused(void **state)
{
	struct name name = { .fd = make_file() };
	struct domain domain = make_domain(name.fd);

	(void)state;
	name.qpn = domain.pair.b->self.qpn;
	join(spawn(try_to_share, &name));
	try_to_share(-1, &name);
	assert_reaches(domain.pair, domain.srq, domain.pair.b->recv_cq);
}

static void a_target_lasts_until_its_last_handle_goes(void **state)
{
	struct domain domain = make_domain(-1);
	const uint32_t qpn = domain.pair.b->self.qpn;
	struct ibv_qp *handle = open_qp(domain.xrcd, qpn, IBV_QPT_XRC_RECV);

	(void)state;
	assert_non_null(handle);
	assert_int_equal(handle->qp_num, qpn);
	assert_int_equal(handle->state, IBV_QPS_RTS);
	assert_ptr_equal(handle->qp_context, domain.xrcd);
	release(domain.pair.b->qp);
	assert_reaches(domain.pair, domain.srq, domain.pair.b->recv_cq);
	assert_int_equal(ibv_destroy_qp(handle), 0);
	assert_refused(errno_of(open_qp(domain.xrcd, qpn, IBV_QPT_XRC_RECV)), EINVAL, "ibv_open_qp",
		       "there is no");
}

static void every_handle_sees_the_state_and_gets_the_events(void **state)
{
	struct domain domain = make_domain(-1);
	struct endpoint second = *domain.pair.b;
	struct ibv_qp *told[2];

	(void)state;
	second.qp = open_qp(domain.xrcd, second.self.qpn, IBV_QPT_XRC_RECV);
	assert_non_null(second.qp);
	drop_to(&second, IBV_QPS_ERR);
	assert_int_equal(state_of(domain.pair.b), IBV_QPS_ERR);
	for (size_t i = 0; i < ARRAY_SIZE(told); i++)
		told[i] = expect_event(domain.node, IBV_EVENT_QP_LAST_WQE_REACHED).element.qp;
	assert_ptr_equal(told[told[0] != second.qp], second.qp);
	assert_ptr_equal(told[told[0] == second.qp], domain.pair.b->qp);
	assert_int_equal(ibv_destroy_qp(second.qp), 0);
}

static void only_a_target_of_the_domain_can_be_opened(void **state)
{
	struct domain domain = make_domain(-1);
	struct ibv_xrcd *other = open_xrcd(domain.node, -1, O_CREAT);
	const uint32_t target = domain.pair.b->self.qpn;
	const uint32_t rc = make_endpoint(domain.node, NULL)->self.qpn;

	(void)state;
	assert_refused(errno_of(open_qp(other, target, IBV_QPT_XRC_RECV)), EINVAL, "ibv_open_qp",
		       "not in this");
	assert_refused(errno_of(open_qp(domain.xrcd, rc, IBV_QPT_XRC_RECV)), EINVAL, "ibv_open_qp",
		       "not in this");
	assert_refused(errno_of(open_qp(domain.xrcd, target, IBV_QPT_RC)), EINVAL, "ibv_open_qp",
		       "XRC_RECV");
}

static void a_domain_and_a_cq_stay_while_in_use(void **state)
{
	struct domain domain = make_domain(-1);

	(void)state;
	assert_refused(ibv_destroy_cq(domain.pair.b->recv_cq), EBUSY, "ibv_destroy_cq", "SRQ");
	release(domain.srq);
	assert_refused(ibv_close_xrcd(domain.xrcd), EBUSY, "ibv_close_xrcd", "in use");
	release(domain.pair.b->qp);
	make_xrc_srq(domain.node, domain.xrcd, domain.pair.b->recv_cq);
	assert_refused(ibv_close_xrcd(domain.xrcd), EBUSY, "ibv_close_xrcd", "in use");
}

static void missing_and_wrong_parts_are_refused(void **state)
{
	struct domain domain = make_domain(-1);
	struct ibv_context *context = domain.node->context;
	struct ibv_cq *cq = domain.pair.b->recv_cq;
	struct ibv_qp_init_attr qp = {
		.qp_type = IBV_QPT_XRC_RECV, .send_cq = cq, .recv_cq = cq, .srq = domain.srq
	};
	struct ibv_srq_init_attr_ex srq = {
		.attr = { 1, 1, 0 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD,
		.srq_type = IBV_SRQT_XRC,
		.pd = domain.node->pd,
		.xrcd = domain.xrcd,
		.cq = domain.pair.a->send_cq,
	};

	(void)state;
	assert_refused(errno_of(ibv_create_qp(srq.pd, &qp)), EINVAL, "ibv_create_qp", "XRC domain");
	qp.qp_type = IBV_QPT_RC;
	assert_refused(errno_of(ibv_create_qp(srq.pd, &qp)), EINVAL, "ibv_create_qp", "for XRC");
	assert_refused(errno_of(ibv_create_srq_ex(context, &srq)), EINVAL, "ibv_create_srq", "CQ");
	srq.comp_mask |= IBV_SRQ_INIT_ATTR_CQ;
	assert_refused(errno_of(ibv_create_srq_ex(context, &srq)), EINVAL, "ibv_create_srq",
		       "another context");
	srq.srq_type = IBV_SRQT_TM;
	assert_refused(errno_of(ibv_create_srq_ex(context, &srq)), EOPNOTSUPP, "ibv_create_srq",
		       "basic and XRC");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_request_chooses_among_the_srqs_of_the_domain),
		rig_test(each_half_has_only_its_own_queue_and_attributes),
		rig_test(a_file_names_one_domain_in_a_context),
		rig_test(a_domain_has_to_be_made_before_it_is_opened),
		rig_test_on_one_host(sharing_with_another_process_or_context_is_refused),
		rig_test(a_target_lasts_until_its_last_handle_goes),
		rig_test(every_handle_sees_the_state_and_gets_the_events),
		rig_test(only_a_target_of_the_domain_can_be_opened),
		rig_test(a_domain_and_a_cq_stay_while_in_use),
		rig_test(missing_and_wrong_parts_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
