/* Memory regions. */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "client/verbs/verbs.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

struct mr {
	struct ibv_mr verbs;
	struct region region;
};

enum {
	ACCESS_WRITES = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
			IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND,
};

/* Faults the pages in, as pinning would, which also proves that the access is possible. */
static int touch_pages(void *address, size_t length, unsigned int access, struct refusal *refusal)
{
	size_t lead = (uintptr_t)address & (sysconf(_SC_PAGESIZE) - 1);
	char *start = (char *)((uintptr_t)address - lead);
	bool writes = access & ACCESS_WRITES;
	int advice = writes ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
	int result;

	if (length > UINTPTR_MAX - (uintptr_t)address)
		return refuse(refusal, -EINVAL, "the range wraps around the address space");
	if (!length)
		return 0;
	/* Linux before 5.14 refuses the advice even for an empty range; it can tell what is mapped.
	 */
	if (madvise(start, 0, advice) < 0)
		result = msync(start, lead + length, MS_ASYNC);
	else
		result = (int)TEMP_FAILURE_RETRY(madvise(start, lead + length, advice));
	if (result == 0)
		return 0;
	return refuse(refusal, -EFAULT, "the %zu bytes at %p are not all mapped for %s", length,
		      address, writes ? "writing" : "reading");
}

static int register_region(struct context *context, struct mr *mr, struct refusal *refusal)
{
	struct region *region = &mr->region;
	struct record *request = context_begin(context);
	int error;

	record_put_number(request, USNIC_ATTR_PDN, region->pdn);
	record_put_number(request, USNIC_ATTR_IOVA, region->iova);
	record_put_number(request, USNIC_ATTR_MR_LENGTH, region->length);
	record_put_number(request, USNIC_ATTR_ACCESS, region->access);
	error = context_call(context, USNIC_CMD_MR_NEW, refusal);
	if (error) {
		context_end(context);
		return error;
	}
	mr->verbs.handle = context_reply(context, USNIC_ATTR_MRN);
	region->key = context_reply(context, USNIC_ATTR_LKEY);
	error = touch_pages(region->base, region->length, region->access, refusal);
	if (!error) {
		engine_enter(&context->engine);
		error = region_add(&context->engine, region) ? NO_MEMORY(refusal) : 0;
		engine_leave(&context->engine);
	}
	if (error)
		(void)context_delete(context, USNIC_CMD_MR_DEL, USNIC_ATTR_MRN, mr->verbs.handle,
				     NULL);
	context_end(context);
	return error;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				unsigned int access)
{
	struct mr *mr = calloc(1, sizeof(*mr));
	struct refusal refusal = { "" };
	int error;

	if (!mr)
		return fail_null("ibv_reg_mr", NO_MEMORY(&refusal), &refusal);
	mr->region = (struct region){
		.access = access & ~IBV_ACCESS_OPTIONAL_RANGE,
		.pdn = pd->handle,
		.iova = access & IBV_ACCESS_ZERO_BASED ? 0 : iova,
		.length = length,
		.base = addr,
	};
	error = register_region(context_of(pd->context), mr, &refusal);
	if (error) {
		free(mr);
		return fail_null("ibv_reg_mr", error, &refusal);
	}
	mr->verbs.context = pd->context;
	mr->verbs.pd = pd;
	mr->verbs.addr = addr;
	mr->verbs.length = length;
	mr->verbs.lkey = mr->region.key;
	mr->verbs.rkey = mr->region.key;
	return &mr->verbs;
}

struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
			       int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

int ibv_dereg_mr(struct ibv_mr *verbs)
{
	struct context *context = context_of(verbs->context);
	struct mr *mr = container_of(verbs, struct mr, verbs);
	struct refusal refusal = { "" };
	int error;

	context_begin(context);
	error = context_delete(context, USNIC_CMD_MR_DEL, USNIC_ATTR_MRN, verbs->handle, &refusal);
	if (!error) {
		engine_enter(&context->engine);
		region_remove(&context->engine, &mr->region);
		engine_leave(&context->engine);
	}
	context_end(context);
	if (error)
		return fail_errno(__func__, error, &refusal);
	free(mr);
	return 0;
}
