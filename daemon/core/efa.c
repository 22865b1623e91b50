#include "daemon/core/efa.h"

#include <errno.h>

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
	return spec->srq ? efa_check_lack(device, "SRQs", refusal) : 0;
}
