/*
 * Live queues as fields of a record, read by the stamp protocol of proto/queue.h. The client may
 * be running, stopped or scribbling: an entry that cannot be read whole is left out.
 */
#ifndef DAEMON_CORE_SNAPSHOT_H
#define DAEMON_CORE_SNAPSHOT_H

#include "daemon/core/qp.h"

/* Adds the nests SQ and RQ. */
void snapshot_qp(const struct qp *qp, struct record *record);
/* For an SRD QP: adds PEER_COUNT, and a nest PEER for each peer that has a row. */
void snapshot_peers(const struct qp *qp, struct record *record);
/* For a usNIC group: its first WQ and RQ as those, and a nest GROUP_QUEUE for every slot. */
void snapshot_group(const struct qp *qp, struct record *record);
/* Adds the nest CQ_RING. */
void snapshot_cq(const struct cq *cq, struct record *record);
/* Adds the nest SRQ_RING. */
void snapshot_srq(const struct srq *srq, struct record *record);

#endif
