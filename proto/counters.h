/* The counters that the engine keeps in queue memory, for each QP and for each context. */
#ifndef PROTO_COUNTERS_H
#define PROTO_COUNTERS_H

/* Positions are part of the queue layout: add at the end. */
enum counter {
	/* Touched by every message, so they share a cache line. */
	COUNTER_SENT_PKTS,
	COUNTER_RCVD_PKTS,
	COUNTER_SENT_BYTES,
	COUNTER_RCVD_BYTES,
	COUNTER_RDMA_SENDS,
	COUNTER_RDMA_RECVS,
	COUNTER_RX_WRITE_REQUESTS,
	COUNTER_RX_READ_REQUESTS,

	COUNTER_RX_ATOMIC_REQUESTS,
	COUNTER_DUPLICATE_REQUEST,
	COUNTER_OUT_OF_SEQ_REQUEST,
	COUNTER_RCVD_RNR_ERR,
	COUNTER_SEND_RNR_ERR,
	COUNTER_RCVD_SEQ_ERR,
	/* An acknowledgement had to wait for room on its link. */
	COUNTER_ACK_DEFERRED,
	COUNTER_RETRY_EXCEEDED_ERR,
	COUNTER_RETRY_RNR_EXCEEDED_ERR,
	/* The requester went back and sent again. */
	COUNTER_COMPLETER_RETRY_ERR,
	/* A packet had no link to leave on. */
	COUNTER_SEND_ERR,
	COUNTER_LINK_DOWNED,
	COUNTER_LOCAL_ACK_TIMEOUT_ERR,
	/* A message found no receive posted. */
	COUNTER_OUT_OF_BUFFER,
	COUNTER_REQ_CQE_ERROR,
	COUNTER_RESP_CQE_ERROR,
	COUNTER_REQ_REMOTE_ACCESS_ERRORS,
	COUNTER_RESP_REMOTE_ACCESS_ERRORS,

	/* Packets dropped before the transport saw them, by cause. */
	COUNTER_RX_ICRC_ERRORS,
	COUNTER_DROP_MALFORMED,
	COUNTER_DROP_UNKNOWN_QP,
	COUNTER_DROP_WRONG_TYPE,
	COUNTER_DROP_WRONG_STATE,
	COUNTER_DROP_WRONG_PEER,
	COUNTER_DROP_WRONG_QKEY,

	/* System calls made to wake a peer. */
	COUNTER_DOORBELLS,

	COUNTER_COUNT,
	COUNTER_ROOM = 64
};

#endif
