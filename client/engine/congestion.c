#include "client/engine/congestion.h"

#include "client/engine/qp.h"

void congestion_notified(struct qp *qp)
{
	qp_count(qp, COUNTER_RP_CNP_HANDLED, 1);
}
