/* What sets a device of type efa apart: it has SRD and UD QPs, and no other transport. */
#ifndef DAEMON_CORE_EFA_H
#define DAEMON_CORE_EFA_H

#include "daemon/core/device.h"
#include "daemon/core/qp.h"

enum {
	/* The attributes that its QPs have. */
	EFA_QP_MASK = IBV_QP_STATE | IBV_QP_CUR_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY |
		      IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY | IBV_QP_RNR_RETRY |
		      IBV_QP_SQ_PSN,
};

static inline bool device_is_efa(const struct device *device)
{
	return device->settings.type == USNIC_DEVICE_EFA;
}

/* -EOPNOTSUPP on an efa device, which lacks `what`. */
int efa_check_lack(const struct device *device, const char *what, struct refusal *refusal);
/* The same for a region whose rights only such things could use. */
int efa_check_access(const struct device *device, uint32_t access, struct refusal *refusal);
/* -EOPNOTSUPP unless such a QP goes with the type of its device, whether that is efa or not. */
int efa_check_qp(const struct qp_kind *kind, const struct qp_spec *spec, struct refusal *refusal);
/* A random QPN of those that an efa device gives out; -ENOSPC if all are taken. */
int efa_pick_number(const struct core *core, uint32_t *ret_number);

#endif
