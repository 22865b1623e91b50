/* Memory windows, and what a peer's key leads to. Everything is called under the engine's lock. */
#ifndef CLIENT_ENGINE_WINDOW_H
#define CLIENT_ENGINE_WINDOW_H

#include "client/engine/region.h"
#include "common/refusal.h"
#include "proto/window.h"

struct window {
	/* The key and PD; and while it is bound, a part of the parent with rights of its own. */
	struct region region;
	enum ibv_mw_type type;
	/* NULL while the window is not bound. */
	struct region *parent;
	/* The one QP through which a bound window of type 2 can be used. */
	uint32_t qpn;
	/* In queue memory. */
	struct window_slot *slot;
};

/* The caller has set the key, the PD, the type and the slot. */
int window_add(struct engine *engine, struct window *window);
void window_remove(struct engine *engine, struct window *window);

/* Who presents a key: the QP, and its PD (for XRC, that of the SRQ). */
struct key_user {
	uint32_t pdn;
	uint32_t qpn;
};

const struct region *window_find(const struct engine *engine, uint32_t key, struct key_user user,
				 uint32_t access);

/* The MR or bound window that a peer's key opens with all of the access; else NULL. */
static inline const struct region *remote_key_find(const struct engine *engine, uint32_t key,
						   struct key_user user, uint32_t access)
{
	const struct region *region = region_find(engine, key, user.pdn, access);

	return likely(region) ? region : window_find(engine, key, user, access);
}

/* A FLUSH of the whole region needs an MR: look that key up with region_find(). */

/*
 * Copies a bind request into its entry, as it is posted; needs no lock. Of the key, only the tag
 * counts. What depends on the state of the window and the region waits for window_bind().
 */
int window_stage_bind(struct wqe_bind *ret_bind, const struct ibv_mw *mw, uint32_t key,
		      const struct ibv_mw_bind_info *info, struct refusal *refusal);
/* Executes a bind request, once; false is IBV_WC_MW_BIND_ERR, and has changed nothing. */
bool window_bind(struct engine *engine, const struct wqe_bind *bind, struct key_user user);

enum invalidation {
	INVALIDATE_LOCAL,
	/* By a send with invalidate, which must come through the QP that bound the window. */
	INVALIDATE_REMOTE,
};

/* False unless the key is that of a type 2 window which the user may invalidate. */
bool key_invalidate(struct engine *engine, uint32_t key, struct key_user user,
		    enum invalidation how);

#endif
