/* Protection domains. */
#include <stdlib.h>

#include "client/verbs/verbs.h"

struct ibv_pd *ibv_alloc_pd(struct ibv_context *verbs)
{
	struct context *context = context_of(verbs);
	struct pd *pd = calloc(1, sizeof(*pd));
	struct refusal refusal = { "" };
	int error;

	if (!pd)
		return fail_null(__func__, NO_MEMORY(&refusal), &refusal);
	context_begin(context);
	error = context_call(context, USNIC_CMD_PD_NEW, &refusal);
	pd->verbs.handle = context_reply(context, USNIC_ATTR_PDN);
	context_end(context);
	if (error) {
		free(pd);
		return fail_null(__func__, error, &refusal);
	}
	pd->verbs.context = verbs;
	return &pd->verbs;
}

int ibv_dealloc_pd(struct ibv_pd *verbs)
{
	struct context *context = context_of(verbs->context);
	struct pd *pd = pd_of(verbs);
	struct refusal refusal = { "" };
	int error;

	context_begin(context);
	error = context_delete(context, USNIC_CMD_PD_DEL, USNIC_ATTR_PDN, verbs->handle, &refusal);
	context_end(context);
	if (error)
		return fail_errno(__func__, error, &refusal);
	free(pd);
	return 0;
}
