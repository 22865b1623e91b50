/* How much a reliable QP sends on a link that loses packets. */
#ifndef CLIENT_ENGINE_CONGESTION_H
#define CLIENT_ENGINE_CONGESTION_H

struct qp;

/* A CNP has come from the QP's peer. The QP may be of any type, and in any state. */
void congestion_notified(struct qp *qp);

#endif
