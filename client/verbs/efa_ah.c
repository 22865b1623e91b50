/*
 * The 16-bit numbers of an efa device's address handles. A receive's completion names its sender
 * by one, so all of a PD's handles to one GID have the same.
 */
#include <infiniband/efadv.h>
#include <stdlib.h>

#include "client/engine/srd.h"
#include "client/verbs/efa.h"
#include "proto/grh.h"

struct destination {
	union ibv_gid gid;
	uint32_t pdn;
	uint32_t handles;
	uint16_t number;
	/* With the same hash. */
	struct destination *next;
};

static uint32_t hash_of(uint32_t pdn, const union ibv_gid *gid)
{
	const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);
	uint64_t hash = (gid->global.subnet_prefix + pdn) * odd ^ gid->global.interface_id;

	return ((hash ^ hash >> 32) * odd) >> 32;
}

static struct destination *find(const struct context *context, uint32_t pdn,
				const union ibv_gid *gid)
{
	struct destination *at = idmap_get(&context->destinations.by_hash, hash_of(pdn, gid));

	while (at && (at->pdn != pdn || !gid_equal(&at->gid, gid)))
		at = at->next;
	return at;
}

uint16_t efa_ah_number(const struct context *context, uint32_t pdn, const union ibv_gid *gid)
{
	const struct destination *destination = find(context, pdn, gid);

	return destination ? destination->number : EFA_AHN_UNKNOWN;
}

/* Numbers go round, so that one is not soon used again. */
static int enlist(struct destinations *all, struct destination *destination)
{
	uint32_t hash = hash_of(destination->pdn, &destination->gid);
	int error;

	do {
		destination->number = all->next_number;
		all->next_number = (all->next_number + 1) % EFA_AHN_UNKNOWN;
		error = idmap_add(&all->by_number, destination->number, destination);
	} while (error == -EEXIST);
	if (error)
		return error;
	destination->next = idmap_get(&all->by_hash, hash);
	if (destination->next)
		idmap_replace(&all->by_hash, hash, destination);
	else
		error = idmap_add(&all->by_hash, hash, destination);
	if (error)
		idmap_remove(&all->by_number, destination->number);
	return error;
}

static void strike_off(struct destinations *all, const struct destination *destination)
{
	uint32_t hash = hash_of(destination->pdn, &destination->gid);
	struct destination *first = idmap_get(&all->by_hash, hash);
	struct destination **place = &first;

	while (*place != destination)
		place = &(*place)->next;
	*place = destination->next;
	if (first)
		idmap_replace(&all->by_hash, hash, first);
	else
		idmap_remove(&all->by_hash, hash);
	idmap_remove(&all->by_number, destination->number);
}

static int hold(struct context *context, const struct ah *ah, struct refusal *refusal)
{
	struct destination *destination = find(context, ah->verbs.pd->handle, &ah->address.dgid);

	if (destination) {
		destination->handles++;
		return 0;
	}
	if (context->destinations.by_number.count == EFA_AHN_UNKNOWN)
		return refuse(refusal, -ENOMEM,
			      "the context has handles to %d destinations already",
			      EFA_AHN_UNKNOWN);
	destination = malloc(sizeof(*destination));
	if (!destination)
		return NO_MEMORY(refusal);
	*destination = (struct destination){ .gid = ah->address.dgid,
					     .pdn = ah->verbs.pd->handle,
					     .handles = 1 };
	if (enlist(&context->destinations, destination) == 0)
		return 0;
	free(destination);
	return NO_MEMORY(refusal);
}

static void let_go(struct context *context, const struct ah *ah)
{
	struct destination *destination = find(context, ah->verbs.pd->handle, &ah->address.dgid);

	if (!destination || --destination->handles)
		return;
	strike_off(&context->destinations, destination);
	free(destination);
}

int efa_ah_add(struct ah *ah, struct refusal *refusal)
{
	struct context *context = context_of(ah->verbs.context);
	int error;

	if (!context_is_efa(ah->verbs.context))
		return 0;
	engine_enter(&context->engine);
	error = hold(context, ah, refusal);
	if (!error && srd_add_ah(&context->engine, ah)) {
		let_go(context, ah);
		error = NO_MEMORY(refusal);
	}
	engine_leave(&context->engine);
	return error;
}

void efa_ah_remove(struct ah *ah)
{
	struct context *context = context_of(ah->verbs.context);

	if (!context_is_efa(ah->verbs.context))
		return;
	engine_enter(&context->engine);
	srd_remove_ah(&context->engine, ah);
	let_go(context, ah);
	engine_leave(&context->engine);
}

int efadv_query_ah(struct ibv_ah *ibvah, struct efadv_ah_attr *attr, uint32_t inlen)
{
	const struct ah *ah = container_of(ibvah, struct ah, verbs);
	struct context *context = context_of(ibvah->context);
	struct refusal refusal = { "" };
	int error =
		efa_check_call(ibvah->context, inlen, END_OF(struct efadv_ah_attr, ahn), &refusal);

	if (error)
		return fail_errno(__func__, error, &refusal);
	memset(attr, 0, inlen);
	engine_enter(&context->engine);
	attr->ahn = efa_ah_number(context, ibvah->pd->handle, &ah->address.dgid);
	engine_leave(&context->engine);
	return 0;
}
