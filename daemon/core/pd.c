#include "daemon/core/pd.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/core/context.h"
#include "daemon/core/event.h"

int pd_create(struct context *context, struct pd **ret_pd, struct refusal *refusal)
{
	struct pd *pd = malloc(sizeof(*pd));
	int error;

	if (!pd)
		return refuse(refusal, -ENOMEM, "there is no memory for a PD");
	*pd = (struct pd){ .tracked = context_member(context, SCHEMA_PD) };
	error = restrack_add(&pd->tracked, refusal);
	if (error) {
		pd_destroy(pd);
		return error;
	}
	restrack_save(&pd->tracked, &(struct ledger_entry){ 0 });
	event_created(&pd->tracked);
	*ret_pd = pd;
	return 0;
}

void pd_destroy(struct pd *pd)
{
	if (!pd)
		return;
	event_removed(&pd->tracked);
	restrack_remove(&pd->tracked);
	free(pd);
}
