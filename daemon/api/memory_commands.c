#include "daemon/api/memory_commands.h"

#include <errno.h>

#include "daemon/core/mr.h"
#include "daemon/core/mw.h"
#include "daemon/core/pd.h"

#define A(id) USNIC_ATTR_##id

int command_new_pd(struct call *call, enum schema_object_type type)
{
	struct pd *pd;
	int error = pd_create(call->connection->context, &pd, call->refusal);

	if (!error)
		call_put(call, schema_objects[type].id, pd->tracked.id);
	return error;
}

int command_new_mr(struct call *call, enum schema_object_type type)
{
	struct pd *pd = call_own(call, SCHEMA_PD, A(PDN));
	struct mr *mr;
	int error;

	if (!pd)
		return -EINVAL;
	error = mr_create(pd, call_number(call, A(IOVA)), call_number(call, A(MR_LENGTH)),
			  call_number(call, A(ACCESS)), &mr, call->refusal);
	if (error)
		return error;
	call_put(call, schema_objects[type].id, mr->tracked.id);
	call_put(call, A(LKEY), mr->key);
	return 0;
}

int command_set_mr(struct call *call, enum schema_object_type type)
{
	struct pd *pd = call_own(call, SCHEMA_PD, A(PDN));
	struct mr *mr = call_own(call, type, A(MRN));

	if (!pd || !mr)
		return -EINVAL;
	return mr_change(mr, pd, call_number(call, A(IOVA)), call_number(call, A(MR_LENGTH)),
			 call_number(call, A(ACCESS)), call->refusal);
}

int command_new_mw(struct call *call, enum schema_object_type type)
{
	struct pd *pd = call_own(call, SCHEMA_PD, A(PDN));
	struct mw *mw;
	int error;

	if (!pd)
		return -EINVAL;
	error = mw_create(pd, call_number(call, A(MW_TYPE)), &mw, call->refusal);
	if (error)
		return error;
	call_put(call, schema_objects[type].id, mw->tracked.id);
	call_put(call, A(RKEY), mw->key);
	call_put(call, A(MEMORY_OFFSET), mw_offset(mw));
	return 0;
}
