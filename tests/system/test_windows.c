/* Memory windows: binding, what a peer can reach through one, invalidation and dumps. */
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/system/rig/rig.h"

enum {
	REGION_SIZE = 3 * MTU,
	START = 1000,
	LENGTH = MTU + 200,
	READ_WRITE = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
	BINDABLE = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND,
};

/* b has a window, and a region that gives no remote rights of its own; a is the peer. */
struct scene {
	struct endpoint *a;
	struct endpoint *b;
	uint8_t *bytes;
	struct ibv_mr *mr;
	struct ibv_mw *mw;
	struct ibv_mw_bind_info info;
	uint32_t key;
};

static int destroy_mw(void *mw)
{
	return ibv_dealloc_mw(mw);
}

static struct ibv_mw *make_mw(const struct node *node, enum ibv_mw_type type)
{
	struct ibv_mw *mw = ibv_alloc_mw(node->pd, type);

	assert_non_null(mw);
	return defer(destroy_mw, mw);
}

static struct scene make_scene(enum ibv_mw_type type, unsigned int region_access)
{
	struct pair pair = connected_pair(NULL, NULL);
	struct scene scene = { .a = pair.a, .b = pair.b, .bytes = make_buffer(REGION_SIZE) };

	scene.mr = make_mr(pair.b->node, scene.bytes, REGION_SIZE, region_access);
	scene.mw = make_mw(pair.b->node, type);
	scene.key = scene.mw->rkey;
	scene.info = (struct ibv_mw_bind_info){ scene.mr, (uintptr_t)scene.bytes + START, LENGTH,
						READ_WRITE };
	return scene;
}

static enum ibv_wc_status bind_window(struct scene *scene)
{
	struct ibv_wc completion;

	if (scene->mw->type == IBV_MW_TYPE_1) {
		struct ibv_mw_bind bind = { 7, IBV_SEND_SIGNALED, scene->info };

		assert_int_equal(ibv_bind_mw(scene->b->qp, scene->mw, &bind), 0);
		assert_int_not_equal(scene->mw->rkey, scene->key);
		scene->key = scene->mw->rkey;
	} else {
		struct request request;

		prepare(&request, scene->b, IBV_WR_BIND_MW, 7, 0, 0);
		request.wr.num_sge = 0;
		request.wr.bind_mw.mw = scene->mw;
		request.wr.bind_mw.rkey = scene->key = ibv_inc_rkey(scene->key);
		request.wr.bind_mw.bind_info = scene->info;
		submit(scene->b, &request);
	}
	completion = next_completion(scene->b->send_cq);
	assert_int_equal(completion.wr_id, 7);
	if (completion.status == IBV_WC_SUCCESS)
		assert_int_equal(completion.opcode, IBV_WC_BIND_MW);
	return completion.status;
}

static struct scene bound_scene(enum ibv_mw_type type)
{
	struct scene scene = make_scene(type, BINDABLE);

	assert_int_equal(bind_window(&scene), IBV_WC_SUCCESS);
	return scene;
}

/* The status of an access by the peer. After a failure, the two are connected afresh. */
static enum ibv_wc_status reach(const struct scene *scene, enum ibv_wr_opcode opcode,
				uint64_t address, size_t length)
{
	enum ibv_wc_status status;

	scene->a->peer.buffer = address;
	scene->a->peer.rkey = scene->key;
	post(scene->a, opcode, 1, 0, length);
	status = next_completion(scene->a->send_cq).status;
	if (status != IBV_WC_SUCCESS) {
		expect_event(scene->b->node, IBV_EVENT_QP_ACCESS_ERR);
		drop_to(scene->a, IBV_QPS_RESET);
		drop_to(scene->b, IBV_QPS_RESET);
		connect_pair((struct pair){ scene->a, scene->b }, &default_path);
	}
	return status;
}

static void assert_open(const struct scene *scene)
{
	assert_int_equal(reach(scene, IBV_WR_RDMA_READ, scene->info.addr, 1), IBV_WC_SUCCESS);
}

static void assert_shut(const struct scene *scene)
{
	assert_int_equal(reach(scene, IBV_WR_RDMA_READ, scene->info.addr, 1),
			 IBV_WC_REM_ACCESS_ERR);
}

static enum ibv_wc_status invalidate(const struct endpoint *from, enum ibv_wr_opcode opcode,
				     uint32_t key)
{
	struct request request;

	prepare(&request, from, opcode, 9, 0, 0);
	request.wr.num_sge = 0;
	request.wr.invalidate_rkey = key;
	submit(from, &request);
	return next_completion(from->send_cq).status;
}

/* The peer knows the window's first byte as @base. */
static void assert_bounded(const struct scene *scene, uint64_t base)
{
	fill(scene->a->buffer, LENGTH + 1, 1);
	assert_int_equal(reach(scene, IBV_WR_RDMA_WRITE, base - 1, 2), IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(reach(scene, IBV_WR_RDMA_WRITE, base, LENGTH + 1), IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(reach(scene, IBV_WR_RDMA_READ, base + LENGTH, 1), IBV_WC_REM_ACCESS_ERR);
	assert_blank(scene->bytes, REGION_SIZE);

	assert_int_equal(reach(scene, IBV_WR_RDMA_WRITE, base, LENGTH), IBV_WC_SUCCESS);
	assert_blank(scene->bytes, START);
	assert_filled(scene->bytes + START, LENGTH, 1);
	assert_blank(scene->bytes + START + LENGTH, REGION_SIZE - START - LENGTH);
	blank(scene->a->buffer, LENGTH);
	assert_int_equal(reach(scene, IBV_WR_RDMA_READ, base, LENGTH), IBV_WC_SUCCESS);
	assert_filled(scene->a->buffer, LENGTH, 1);
}

static void a_window_gives_its_range_and_no_more(void **state)
{
	(void)state;
	for (int type = IBV_MW_TYPE_1; type <= IBV_MW_TYPE_2; type++) {
		struct scene scene = bound_scene(type);

		assert_bounded(&scene, scene.info.addr);
	}
}

static void a_zero_based_window_on_paged_memory_counts_from_its_start(void **state)
{
	struct scene scene = make_scene(IBV_MW_TYPE_2, BINDABLE | IBV_ACCESS_ON_DEMAND);

	(void)state;
	scene.info.mw_access_flags |= IBV_ACCESS_ZERO_BASED;
	assert_int_equal(bind_window(&scene), IBV_WC_SUCCESS);
	assert_bounded(&scene, 0);
}

static void a_window_gives_its_own_rights_and_is_no_local_key(void **state)
{
	struct scene scene = make_scene(IBV_MW_TYPE_1, FULL_ACCESS | IBV_ACCESS_MW_BIND);
	struct request request;

	(void)state;
	assert_shut(&scene);
	scene.info.mw_access_flags = IBV_ACCESS_REMOTE_READ;
	assert_int_equal(bind_window(&scene), IBV_WC_SUCCESS);
	assert_open(&scene);
	assert_int_equal(reach(&scene, IBV_WR_RDMA_WRITE, scene.info.addr, 1),
			 IBV_WC_REM_ACCESS_ERR);

	prepare(&request, scene.b, IBV_WR_RDMA_WRITE, 2, 0, 1);
	request.sge = (struct ibv_sge){ scene.info.addr, 1, scene.key };
	submit(scene.b, &request);
	expect(scene.b->send_cq, 2, IBV_WC_LOC_PROT_ERR);
}

static void binding_type_1_again_retires_its_key(void **state)
{
	struct scene scene = bound_scene(IBV_MW_TYPE_1);
	struct scene before = scene;

	(void)state;
	assert_int_equal(bind_window(&scene), IBV_WC_SUCCESS);
	assert_open(&scene);
	assert_shut(&before);
	scene.info.length = 0;
	assert_int_equal(bind_window(&scene), IBV_WC_SUCCESS);
	assert_shut(&scene);
	release(scene.mr);
}

static void type_2_serves_one_qp_and_type_1_one_pd(void **state)
{
	(void)state;
	for (int type = IBV_MW_TYPE_1; type <= IBV_MW_TYPE_2; type++) {
		struct scene scene = bound_scene(type);
		struct node *nodes[] = { scene.b->node, sibling_node(scene.b->node) };

		for (size_t i = 0; i < ARRAY_SIZE(nodes); i++) {
			struct scene other = scene;

			other.a = make_endpoint(scene.a->node, NULL);
			other.b = make_endpoint(nodes[i], NULL);
			connect_pair(pair_of(other.a, other.b), &default_path);
			if (type == IBV_MW_TYPE_1 && i == 0)
				assert_open(&other);
			else
				assert_shut(&other);
		}
		assert_open(&scene);
	}
}

static void type_2_is_invalidated_from_either_end(void **state)
{
	struct scene scene = bound_scene(IBV_MW_TYPE_2);
	struct ibv_wc completion;

	(void)state;
	assert_int_equal(invalidate(scene.b, IBV_WR_LOCAL_INV, scene.key), IBV_WC_SUCCESS);
	assert_shut(&scene);

	assert_int_equal(bind_window(&scene), IBV_WC_SUCCESS);
	assert_open(&scene);
	post_recv(scene.b, 3, 0, 8);
	assert_int_equal(invalidate(scene.a, IBV_WR_SEND_WITH_INV, scene.key), IBV_WC_SUCCESS);
	completion = expect_success(scene.b->recv_cq, 3);
	assert_int_equal(completion.wc_flags, IBV_WC_WITH_INV);
	assert_int_equal(completion.invalidated_rkey, scene.key);
	assert_shut(&scene);
	release(scene.mr);
}

static void only_the_key_of_a_type_2_window_can_be_invalidated(void **state)
{
	struct scene first = bound_scene(IBV_MW_TYPE_1);
	struct scene second = bound_scene(IBV_MW_TYPE_2);
	struct scene third = bound_scene(IBV_MW_TYPE_2);

	(void)state;
	assert_int_not_equal(invalidate(first.b, IBV_WR_LOCAL_INV, first.key), IBV_WC_SUCCESS);
	assert_int_not_equal(invalidate(second.b, IBV_WR_LOCAL_INV, second.key ^ 1),
			     IBV_WC_SUCCESS);
	assert_int_not_equal(invalidate(third.b, IBV_WR_LOCAL_INV, third.mr->rkey), IBV_WC_SUCCESS);
	assert_refused(ibv_dereg_mr(first.mr), EBUSY, "ibv_dereg_mr", "windows");
	assert_refused(ibv_dereg_mr(second.mr), EBUSY, "ibv_dereg_mr", "windows");
}

static void a_bad_bind_fails_and_binds_nothing(void **state)
{
	static const struct {
		enum ibv_mw_type type;
		unsigned int region_access;
		int64_t shift;
		uint64_t length;
		unsigned int access;
	} binds[] = {
		{ IBV_MW_TYPE_1, IBV_ACCESS_LOCAL_WRITE, 0, LENGTH, READ_WRITE },
		{ IBV_MW_TYPE_2, IBV_ACCESS_MW_BIND, 0, LENGTH, READ_WRITE },
		{ IBV_MW_TYPE_1, IBV_ACCESS_MW_BIND, 0, LENGTH, IBV_ACCESS_REMOTE_ATOMIC },
		{ IBV_MW_TYPE_2, BINDABLE, -START - 1, LENGTH, READ_WRITE },
		{ IBV_MW_TYPE_1, BINDABLE, 0, REGION_SIZE - START + 1, READ_WRITE },
		{ IBV_MW_TYPE_2, BINDABLE, 0, UINT64_MAX, READ_WRITE },
		{ IBV_MW_TYPE_2, BINDABLE, 0, 0, READ_WRITE },
		{ IBV_MW_TYPE_1, BINDABLE, 0, LENGTH, IBV_ACCESS_ZERO_BASED },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(binds); i++) {
		struct scene scene = make_scene(binds[i].type, binds[i].region_access);

		scene.info.addr += binds[i].shift;
		scene.info.length = binds[i].length;
		scene.info.mw_access_flags = binds[i].access;
		assert_int_equal(bind_window(&scene), IBV_WC_MW_BIND_ERR);
		assert_int_equal(state_of(scene.b), IBV_QPS_ERR);
		release(scene.mr);
	}
}

static void type_2_binds_once_and_only_within_its_pd(void **state)
{
	struct scene twice = bound_scene(IBV_MW_TYPE_2);
	struct scene window = make_scene(IBV_MW_TYPE_2, BINDABLE);
	struct scene region = make_scene(IBV_MW_TYPE_2, BINDABLE);

	(void)state;
	assert_int_equal(bind_window(&twice), IBV_WC_MW_BIND_ERR);
	window.mw = make_mw(sibling_node(window.b->node), IBV_MW_TYPE_2);
	assert_int_equal(bind_window(&window), IBV_WC_MW_BIND_ERR);
	region.info.mr = make_mr(sibling_node(region.b->node), region.bytes, REGION_SIZE, BINDABLE);
	assert_int_equal(bind_window(&region), IBV_WC_MW_BIND_ERR);
}

static void a_window_holds_its_region_and_pd_until_it_goes(void **state)
{
	struct scene scene = bound_scene(IBV_MW_TYPE_1);
	struct node *sibling = sibling_node(scene.b->node);
	struct ibv_device_attr device;

	(void)state;
	assert_refused(ibv_dereg_mr(scene.mr), EBUSY, "ibv_dereg_mr", "windows");
	assert_refused(ibv_rereg_mr(scene.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0) ? errno
											    : 0,
		       EBUSY, "ibv_rereg_mr", "windows");
	assert_int_equal(bind_window(&scene), IBV_WC_SUCCESS);
	assert_open(&scene);
	release(scene.mw);
	assert_shut(&scene);
	release(scene.mr);

	make_mw(sibling, IBV_MW_TYPE_2);
	assert_refused(ibv_dealloc_pd(sibling->pd), EBUSY, "ibv_dealloc_pd", "in use");
	assert_refused(errno_of(ibv_alloc_mw(sibling->pd, 3)), EINVAL, "ibv_alloc_mw", "type");
	assert_int_equal(ibv_query_device(sibling->context, &device), 0);
	assert_true(device.max_mw > 0 && device.device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B);
}

/* `usnicctl -d mw show` for the window, found by its present key, has this text. */
static void assert_shown(const struct scene *scene, const char *expected)
{
	char key[16], text[512] = "";
	const char *words[] = { "usnicctl", "-d", "mw", "show", "rkey", key, NULL };
	posix_spawn_file_actions_t actions;
	FILE *output = tmpfile();
	int status = -1;
	pid_t pid = 0;

	assert_non_null(output);
	(void)snprintf(key, sizeof(key), "%#x", scene->key);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, fileno(output), STDOUT_FILENO);
	assert_int_equal(
		posix_spawnp(&pid, words[0], &actions, NULL, (char *const *)words, environ), 0);
	posix_spawn_file_actions_destroy(&actions);
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_int_equal(status, 0);
	assert_true(pread(fileno(output), text, sizeof(text) - 1, 0) > 0);
	assert_int_equal(fclose(output), 0);
	if (!strstr(text, expected))
		fail_msg("\"%s\" lacks \"%s\"", text, expected);
}

static void a_dump_follows_the_binding(void **state)
{
	struct scene scene = make_scene(IBV_MW_TYPE_2, BINDABLE);
	char bound[256];

	(void)state;
	assert_shown(&scene, "bound off");
	assert_int_equal(bind_window(&scene), IBV_WC_SUCCESS);
	(void)snprintf(bound, sizeof(bound), "bound on mrn %u iova %#llx mrlen %d",
		       scene.mr->handle, (unsigned long long)scene.info.addr, LENGTH);
	assert_shown(&scene, bound);
	(void)snprintf(bound, sizeof(bound), "access remote_write,remote_read lqpn %u",
		       scene.b->qp->qp_num);
	assert_shown(&scene, bound);
	assert_int_equal(invalidate(scene.b, IBV_WR_LOCAL_INV, scene.key), IBV_WC_SUCCESS);
	assert_shown(&scene, "bound off");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_window_gives_its_range_and_no_more),
		rig_test(a_zero_based_window_on_paged_memory_counts_from_its_start),
		rig_test(a_window_gives_its_own_rights_and_is_no_local_key),
		rig_test(binding_type_1_again_retires_its_key),
		rig_test(type_2_serves_one_qp_and_type_1_one_pd),
		rig_test(type_2_is_invalidated_from_either_end),
		rig_test(only_the_key_of_a_type_2_window_can_be_invalidated),
		rig_test(a_bad_bind_fails_and_binds_nothing),
		rig_test(type_2_binds_once_and_only_within_its_pd),
		rig_test(a_window_holds_its_region_and_pd_until_it_goes),
		rig_test_on_one_host(a_dump_follows_the_binding),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
