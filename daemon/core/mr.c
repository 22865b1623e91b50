#include "daemon/core/mr.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/context.h"
#include "daemon/core/core.h"
#include "daemon/core/device.h"
#include "daemon/core/event.h"
#include "daemon/core/number.h"

enum {
	ACCESS_CHANGES_MEMORY = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
	ACCESS_KNOWN = IBV_ACCESS_LOCAL_WRITE | ACCESS_CHANGES_MEMORY | IBV_ACCESS_REMOTE_READ |
		       IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND |
		       IBV_ACCESS_HUGETLB,
};

static int check_region(uint64_t iova, uint64_t length, uint32_t access, struct refusal *refusal)
{
	if (access & ~ACCESS_KNOWN)
		return refuse(refusal, -EINVAL, "access flags %#x are unknown",
			      access & ~ACCESS_KNOWN);
	if (access & ACCESS_CHANGES_MEMORY && !(access & IBV_ACCESS_LOCAL_WRITE))
		return refuse(refusal, -EINVAL,
			      "remote write and atomic access need IBV_ACCESS_LOCAL_WRITE too");
	if (access & IBV_ACCESS_ON_DEMAND)
		return refuse(refusal, -EOPNOTSUPP, "on-demand paging is not supported");
	if (length && iova + (length - 1) < iova)
		return refuse(refusal, -EINVAL,
			      "the region runs past the end of the address space");
	return 0;
}

static int grant_key(struct mr *mr, struct refusal *refusal)
{
	struct idmap *keys = &mr->tracked.device->core->keys;
	struct number_range indices = { 1, UINT32_MAX >> KEY_TAG_BITS };
	uint32_t index = 0;
	uint32_t tag = 0;
	int error = number_random(&tag);

	if (!error)
		error = number_pick_random(keys, indices, &index);
	if (!error)
		error = idmap_add(keys, index, mr);
	if (error)
		return refuse(refusal, error, "cannot make a memory key: %s", strerror(-error));
	mr->key = index << KEY_TAG_BITS | (tag & ((1U << KEY_TAG_BITS) - 1));
	return 0;
}

int mr_create(struct pd *pd, uint64_t iova, uint64_t length, uint32_t access, struct mr **ret_mr,
	      struct refusal *refusal)
{
	struct mr *mr;
	int error;

	access &= ~IBV_ACCESS_OPTIONAL_RANGE;
	error = check_region(iova, length, access, refusal);
	if (error)
		return error;
	mr = malloc(sizeof(*mr));
	if (!mr)
		return refuse(refusal, -ENOMEM, "there is no memory for an MR");
	*mr = (struct mr){
		.tracked = context_member(pd->tracked.context, SCHEMA_MR),
		.pd = pd,
		.iova = iova,
		.length = length,
		.access = access,
	};
	pd->users++;
	error = grant_key(mr, refusal);
	if (!error)
		error = restrack_add(&mr->tracked, refusal);
	if (error) {
		mr_destroy(mr);
		return error;
	}
	restrack_save(&mr->tracked, &(struct ledger_entry){ .mr = { iova, length, pd->tracked.id,
								    mr->key, access } });
	pd->tracked.context->registered_bytes += length;
	event_created(&mr->tracked);
	*ret_mr = mr;
	return 0;
}

void mr_destroy(struct mr *mr)
{
	if (!mr)
		return;
	if (mr->tracked.announced)
		mr->tracked.context->registered_bytes -= mr->length;
	event_removed(&mr->tracked);
	restrack_remove(&mr->tracked);
	idmap_remove(&mr->tracked.device->core->keys, mr->key >> KEY_TAG_BITS);
	mr->pd->users--;
	free(mr);
}
