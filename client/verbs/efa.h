/* What the files of libefa share. */
#ifndef CLIENT_VERBS_EFA_H
#define CLIENT_VERBS_EFA_H

#include "client/verbs/verbs.h"

static inline bool context_is_efa(struct ibv_context *verbs)
{
	return context_of(verbs)->device.type == USNIC_DEVICE_EFA;
}

#endif
