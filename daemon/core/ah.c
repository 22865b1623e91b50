#include "daemon/core/ah.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/core/context.h"
#include "daemon/core/device.h"
#include "daemon/core/efa.h"
#include "daemon/core/event.h"
#include "proto/multicast.h"

int ah_create(struct pd *pd, const struct ah_address *address, struct ah **ret_ah,
	      struct refusal *refusal)
{
	struct ah *ah;
	int error;

	if (!gid_table_at(&pd->tracked.device->gids, address->sgid_index))
		return refuse(refusal, -EINVAL, "there is no GID at index %u", address->sgid_index);
	if (device_is_efa(pd->tracked.device) && gid_is_multicast(address->dgid))
		return efa_check_lack(pd->tracked.device, "multicast", refusal);
	ah = malloc(sizeof(*ah));
	if (!ah)
		return refuse(refusal, -ENOMEM, "there is no memory for an address handle");
	*ah = (struct ah){
		.tracked = context_member(pd->tracked.context, SCHEMA_AH),
		.pd = pd,
		.address = *address,
	};
	pd->users++;
	error = restrack_add(&ah->tracked, refusal);
	if (error) {
		ah_destroy(ah);
		return error;
	}
	restrack_save(&ah->tracked, &(struct ledger_entry){ .ah = { pd->tracked.id, *address } });
	event_created(&ah->tracked);
	*ret_ah = ah;
	return 0;
}

void ah_destroy(struct ah *ah)
{
	if (!ah)
		return;
	event_removed(&ah->tracked);
	restrack_remove(&ah->tracked);
	ah->pd->users--;
	free(ah);
}
