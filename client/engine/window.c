#include "client/engine/window.h"

#include <errno.h>

enum {
	TAG_MASK = (1 << KEY_TAG_BITS) - 1,
	/* Programs pass the flags of their region, and hardware ignores the local one. */
	BIND_ACCESS_KNOWN = ACCESS_REMOTE | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_LOCAL_WRITE,
};

static struct window *window_of_key(const struct engine *engine, uint32_t key)
{
	return idmap_get(&engine->windows, key >> KEY_TAG_BITS);
}

/* Shows the window to the daemon; bind is NULL if it is not bound. */
static void publish(const struct window *window, const struct wqe_bind *bind)
{
	struct window_slot *slot = window->slot;
	uint32_t version = index_get(&slot->version) | 1;

	entry_stamp(&slot->version, version);
	slot->key = window->region.key;
	slot->mrn = bind ? window->parent->mrn : 0;
	slot->qpn = window->qpn;
	slot->address = bind ? bind->address : 0;
	slot->length = bind ? bind->length : 0;
	slot->access = bind ? bind->access : 0;
	index_set(&slot->version, version + 1);
}

static void unbind(struct window *window)
{
	if (window->parent)
		window->parent->windows--;
	window->parent = NULL;
	window->qpn = 0;
}

int window_add(struct engine *engine, struct window *window)
{
	publish(window, NULL);
	return idmap_add(&engine->windows, window->region.key >> KEY_TAG_BITS, window);
}

void window_remove(struct engine *engine, struct window *window)
{
	unbind(window);
	idmap_remove(&engine->windows, window->region.key >> KEY_TAG_BITS);
}

const struct region *window_find(const struct engine *engine, uint32_t key, struct key_user user,
				 uint32_t access)
{
	const struct window *window = window_of_key(engine, key);

	if (!window || !window->parent || !region_allows(&window->region, key, user.pdn, access))
		return NULL;
	return window->type == IBV_MW_TYPE_1 || window->qpn == user.qpn ? &window->region : NULL;
}

int window_stage_bind(struct wqe_bind *ret_bind, const struct ibv_mw *mw, uint32_t key,
		      const struct ibv_mw_bind_info *info, struct refusal *refusal)
{
	uint32_t access = info->mw_access_flags & ~IBV_ACCESS_OPTIONAL_RANGE;

	if (!mw)
		return refuse(refusal, -EINVAL, "the bind request names no window");
	if (access & ~BIND_ACCESS_KNOWN)
		return refuse(refusal, -EINVAL, "access flags %#x do not apply to a window",
			      access & ~BIND_ACCESS_KNOWN);
	*ret_bind = (struct wqe_bind){
		.address = info->addr,
		.length = info->length,
		.key = (mw->rkey & ~TAG_MASK) | (key & TAG_MASK),
		.region_key = info->mr ? info->mr->lkey : 0,
		.access = access & ~IBV_ACCESS_LOCAL_WRITE,
	};
	return 0;
}

/* Type 1 can be bound again, or to nothing; type 2 must be invalidated first. */
static bool type_allows(const struct window *window, const struct wqe_bind *bind)
{
	if (window->type == IBV_MW_TYPE_1)
		return !(bind->access & IBV_ACCESS_ZERO_BASED);
	return !window->parent && bind->length;
}

static struct region *find_parent(const struct engine *engine, const struct wqe_bind *bind,
				  uint32_t pdn)
{
	uint32_t needed = IBV_ACCESS_MW_BIND |
			  (bind->access & ACCESS_REMOTE_CHANGE ? IBV_ACCESS_LOCAL_WRITE : 0);
	struct region *parent = region_find(engine, bind->region_key, pdn, needed);

	if (!parent || parent->access & IBV_ACCESS_ZERO_BASED ||
	    !region_holds(parent, bind->address, bind->length))
		return NULL;
	return parent;
}

bool window_bind(struct engine *engine, const struct wqe_bind *bind, struct key_user user)
{
	struct window *window = window_of_key(engine, bind->key);
	struct region *parent = bind->length ? find_parent(engine, bind, user.pdn) : NULL;

	if (!window || window->region.pdn != user.pdn || !type_allows(window, bind) ||
	    (bind->length && !parent))
		return false;
	unbind(window);
	window->region.key = bind->key;
	if (parent) {
		parent->windows++;
		window->parent = parent;
		window->qpn = window->type == IBV_MW_TYPE_2 ? user.qpn : 0;
		window->region.access = bind->access | (parent->access & IBV_ACCESS_ON_DEMAND);
		window->region.iova = bind->access & IBV_ACCESS_ZERO_BASED ? 0 : bind->address;
		window->region.length = bind->length;
		window->region.base = region_at(parent, bind->address);
	}
	publish(window, parent ? bind : NULL);
	return true;
}

bool key_invalidate(struct engine *engine, uint32_t key, struct key_user user,
		    enum invalidation how)
{
	struct window *window = window_of_key(engine, key);

	if (!window || window->type != IBV_MW_TYPE_2 ||
	    !region_allows(&window->region, key, user.pdn, 0))
		return false;
	if (how == INVALIDATE_REMOTE && window->parent && window->qpn != user.qpn)
		return false;
	unbind(window);
	publish(window, NULL);
	return true;
}
