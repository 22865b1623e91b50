/*
 * What each counter is called and what it means, in the order shown: first those of Linux's rxe,
 * in its order. The schema's attributes, the objects' fields and the metrics all expand this list.
 */
#ifndef PROTO_COUNTER_LIST_H
#define PROTO_COUNTER_LIST_H

/* X(what follows COUNTER_ and USNIC_ATTR_STAT_, name, a device's metric, meaning) */
/* clang-format off */
#define COUNTER_LIST(X) \
	X(SENT_PKTS, "sent_pkts", "node_infiniband_port_packets_transmitted_total", \
	  "Packets sent, acknowledgements and retries included") \
	X(RCVD_PKTS, "rcvd_pkts", "node_infiniband_port_packets_received_total", \
	  "Packets received, acknowledgements included") \
	X(DUPLICATE_REQUEST, "duplicate_request", "node_infiniband_duplicate_requests_packets_total", \
	  "Requests that had been received before") \
	X(OUT_OF_SEQ_REQUEST, "out_of_seq_request", "node_infiniband_out_of_sequence_packets_received_total", \
	  "Gaps found in the sequence of requests") \
	X(RCVD_RNR_ERR, "rcvd_rnr_err", "node_infiniband_rnr_nak_retry_packets_received_total", \
	  "RNR NAKs received") \
	X(SEND_RNR_ERR, "send_rnr_err", "usnic_rnr_naks_sent_total", \
	  "RNR NAKs sent") \
	X(RCVD_SEQ_ERR, "rcvd_seq_err", "node_infiniband_packet_sequence_errors_total", \
	  "Sequence error NAKs received") \
	X(ACK_DEFERRED, "ack_deferred", "usnic_acks_deferred_total", \
	  "Acknowledgements that waited for room on their link") \
	X(RETRY_EXCEEDED_ERR, "retry_exceeded_err", "usnic_retry_exceeded_errors_total", \
	  "Requests that ran out of retries") \
	X(RETRY_RNR_EXCEEDED_ERR, "retry_rnr_exceeded_err", "usnic_rnr_retry_exceeded_errors_total", \
	  "Requests that ran out of RNR retries") \
	X(COMPLETER_RETRY_ERR, "completer_retry_err", "usnic_retries_total", \
	  "Times that a requester went back and sent again") \
	X(SEND_ERR, "send_err", "usnic_send_errors_total", \
	  "Packets that had no link to leave on") \
	X(LINK_DOWNED, "link_downed", "node_infiniband_link_downed_total", \
	  "Times that the port went down") \
	X(RDMA_SENDS, "rdma_sends", "usnic_sends_completed_total", \
	  "Send operations that succeeded") \
	X(RDMA_RECVS, "rdma_recvs", "usnic_receives_completed_total", \
	  "Receives that succeeded") \
	X(SENT_BYTES, "sent_bytes", "node_infiniband_port_data_transmitted_bytes_total", \
	  "Bytes of payload sent") \
	X(RCVD_BYTES, "rcvd_bytes", "node_infiniband_port_data_received_bytes_total", \
	  "Bytes of payload received") \
	X(RX_WRITE_REQUESTS, "rx_write_requests", "node_infiniband_rx_write_requests_total", \
	  "RDMA writes received") \
	X(RX_READ_REQUESTS, "rx_read_requests", "node_infiniband_rx_read_requests_total", \
	  "RDMA reads received") \
	X(RX_ATOMIC_REQUESTS, "rx_atomic_requests", "node_infiniband_rx_atomic_requests_total", \
	  "Atomic requests received") \
	X(LOCAL_ACK_TIMEOUT_ERR, "local_ack_timeout_err", "node_infiniband_local_ack_timeout_errors_total", \
	  "Times that the ACK timer ran out") \
	X(OUT_OF_BUFFER, "out_of_buffer", "node_infiniband_out_of_buffer_drops_total", \
	  "Messages that found no receive posted") \
	X(REQ_CQE_ERROR, "req_cqe_error", "node_infiniband_req_cqes_errors_total", \
	  "Send queue entries that failed or were flushed") \
	X(RESP_CQE_ERROR, "resp_cqe_error", "node_infiniband_resp_cqes_errors_total", \
	  "Receives that failed or were flushed") \
	X(REQ_REMOTE_ACCESS_ERRORS, "req_remote_access_errors", "node_infiniband_req_remote_access_errors_total", \
	  "Requests to which the peer denied access") \
	X(RESP_REMOTE_ACCESS_ERRORS, "resp_remote_access_errors", "node_infiniband_resp_remote_access_errors_total", \
	  "Requests of a peer that were denied access") \
	X(RX_ICRC_ERRORS, "rx_icrc_errors", "node_infiniband_rx_icrc_encapsulated_errors_total", \
	  "Packets dropped for a bad ICRC") \
	X(DROP_MALFORMED, "drop_malformed", "usnic_malformed_drops_total", \
	  "Packets dropped as malformed") \
	X(DROP_UNKNOWN_QP, "drop_unknown_qp", "usnic_unknown_qp_drops_total", \
	  "Packets dropped for naming no QP") \
	X(DROP_WRONG_TYPE, "drop_wrong_type", "usnic_wrong_type_drops_total", \
	  "Packets dropped for being of another transport than their QP") \
	X(DROP_WRONG_STATE, "drop_wrong_state", "usnic_wrong_state_drops_total", \
	  "Packets dropped because their QP was in no state to receive") \
	X(DROP_WRONG_PEER, "drop_wrong_peer", "usnic_wrong_peer_drops_total", \
	  "Packets dropped for not coming from their QP's peer") \
	X(DROP_WRONG_QKEY, "drop_wrong_qkey", "usnic_wrong_qkey_drops_total", \
	  "Datagrams dropped for a wrong Q_Key") \
	X(NP_ECN_MARKED_ROCE_PACKETS, "np_ecn_marked_roce_packets", "node_infiniband_np_ecn_marked_roce_packets_received_total", \
	  "Packets received with a congestion mark") \
	X(NP_CNP_SENT, "np_cnp_sent", "node_infiniband_np_cnp_packets_sent_total", \
	  "Congestion notifications sent") \
	X(RP_CNP_HANDLED, "rp_cnp_handled", "node_infiniband_rp_cnp_packets_handled_total", \
	  "Congestion notifications received") \
	X(LOSS_PROBES, "loss_probes", "usnic_loss_probes_total", \
	  "Probes sent because a response was late") \
	X(WIRE_SENT_PKTS, "wire_sent_pkts", "usnic_wire_packets_sent_total", \
	  "Packets sent to other hosts") \
	X(WIRE_RCVD_PKTS, "wire_rcvd_pkts", "usnic_wire_packets_received_total", \
	  "Packets received from other hosts") \
	X(DROP_WRONG_PKEY, "drop_wrong_pkey", "usnic_wrong_pkey_drops_total", \
	  "Packets dropped for a wrong P_Key") \
	X(DROP_WRONG_ADDRESS, "drop_wrong_address", "usnic_wrong_address_drops_total", \
	  "Packets dropped for not being addressed to the device") \
	X(DROP_PORT_FULL, "drop_port_full", "usnic_port_full_drops_total", \
	  "Datagrams that port 4791's socket had no room for") \
	X(DROP_SOCKET_FULL, "drop_socket_full", "usnic_socket_full_drops_total", \
	  "Packets that the relay dropped because their owner's socket was full") \
	X(DOORBELLS, "doorbells", "usnic_doorbells_total", \
	  "System calls made to wake a peer") \
	X(DIRECT_WRITES, "direct_writes", "usnic_direct_writes_total", \
	  "RDMA writes that their initiator placed in the target's memory itself")
/* clang-format on */

#endif
