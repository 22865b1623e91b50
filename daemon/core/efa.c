#include "daemon/core/efa.h"

#include <errno.h>

#include "daemon/core/core.h"
#include "daemon/core/flow.h"
#include "daemon/core/number.h"
#include "daemon/core/random.h"
#include "proto/flush.h"

int efa_check_lack(const struct device *device, const char *what, struct refusal *refusal)
{
	if (!device_is_efa(device))
		return 0;
	return refuse(refusal, -EOPNOTSUPP, "%s is an efa device, which has no %s",
		      device->settings.name, what);
}

int efa_check_qp(const struct qp_kind *kind, const struct qp_spec *spec, struct refusal *refusal)
{
	const struct pd *pd = spec->xrcd ? spec->xrcd->pd : spec->pd;
	const struct device *device = pd ? pd->tracked.device : NULL;

	/* A QP without a domain is refused on every device. */
	if (!device)
		return 0;
	if (kind->machine == QP_MACHINE_SRD && !device_is_efa(device))
		return refuse(refusal, -EOPNOTSUPP,
			      "SRD QPs need a device of type efa, which %s is not",
			      device->settings.name);
	if (kind->connected)
		return efa_check_lack(device, "connected QPs, only UD and SRD", refusal);
	if (device_is_efa(device) && spec->capacity.max_send_wr > EFA_SEND_WR_MAX)
		return refuse(refusal, -EINVAL, "max_send_wr %u is above the limit of %d",
			      spec->capacity.max_send_wr, EFA_SEND_WR_MAX);
	return 0;
}

int efa_check_access(const struct device *device, uint32_t access, struct refusal *refusal)
{
	if (access & IBV_ACCESS_REMOTE_ATOMIC)
		return efa_check_lack(device, "atomics", refusal);
	if (access & IBV_ACCESS_MW_BIND)
		return efa_check_lack(device, "memory windows", refusal);
	if (access & (ACCESS_FLUSH_GLOBAL | ACCESS_FLUSH_PERSISTENT))
		return efa_check_lack(device, "flushes", refusal);
	return 0;
}

/* usNIC groups share this range, and each may have a QPN without a flow, and further flows. */
int efa_pick_number(const struct core *core, uint32_t *ret_number)
{
	const uint32_t span = EFA_QPN_HIGHEST - EFA_QPN_LOWEST + 1;
	uint32_t start = 0;
	int error = random_number(&start);

	for (uint32_t step = 0; !error && step < span; step++) {
		uint32_t number = EFA_QPN_LOWEST + (start % span + step) % span;

		if (!flow_find(core, number) && !restrack_find(core, SCHEMA_QP, number)) {
			*ret_number = number;
			return 0;
		}
	}
	return error ? error : -ENOSPC;
}
