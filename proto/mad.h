/*
 * InfiniBand's connection management datagrams (MADs), and the header that programs which address
 * each other by IP put at the start of a request's private data.
 */
#ifndef PROTO_MAD_H
#define PROTO_MAD_H

#include <netinet/in.h>
#include <stddef.h>
#include <stdint.h>

enum {
	MAD_SIZE = 256,
	MAD_PRIVATE_SIZE_MAX = 224,
	MAD_IP_HEADER_SIZE = 36,
	/* The LID of a port that has none. */
	MAD_LID_PERMISSIVE = 0xffff,
};

/* In the order of their attribute ids. */
enum mad_kind {
	MAD_REQ,
	MAD_MRA,
	MAD_REJ,
	MAD_REP,
	MAD_RTU,
	MAD_DREQ,
	MAD_DREP,
	MAD_SIDR_REQ,
	MAD_SIDR_REP,

	MAD_KIND_COUNT
};

/* What an MRA or a REJ answers. */
enum mad_subject {
	MAD_SUBJECT_REQ,
	MAD_SUBJECT_REP,
	MAD_SUBJECT_OTHER,
};

enum mad_transport {
	MAD_TRANSPORT_RC,
	MAD_TRANSPORT_UC,
	MAD_TRANSPORT_RD,
	MAD_TRANSPORT_EXTENDED,
};

enum mad_extended_transport {
	MAD_EXTENDED_XRC = 1,
};

enum mad_reject_reason {
	MAD_REJECT_NO_RESOURCES = 3,
	MAD_REJECT_TIMEOUT = 4,
	MAD_REJECT_INVALID_COMM_ID = 6,
	MAD_REJECT_INVALID_SERVICE_ID = 8,
	MAD_REJECT_INVALID_TRANSPORT = 9,
	MAD_REJECT_STALE = 10,
	MAD_REJECT_INVALID_GID = 12,
	MAD_REJECT_INVALID_MTU = 26,
	MAD_REJECT_CONSUMER = 28,
	MAD_REJECT_VENDOR_OPTION = 35,
};

enum mad_lookup_status {
	MAD_LOOKUP_FOUND,
	MAD_LOOKUP_UNSUPPORTED,
	MAD_LOOKUP_REJECTED,
};

/*
 * Any message, in host order. Each kind carries some of the fields; the rest decode as 0. "Local"
 * means the sender's. Times are exponents: 4.096 us times 2 to that power.
 */
struct mad {
	enum mad_kind kind;
	uint64_t transaction;
	/* A SIDR_REQ has its request id in the first, and a SIDR_REP returns it in the second. */
	uint32_t local_comm_id;
	uint32_t remote_comm_id;
	uint64_t service_id;
	uint64_t guid;
	uint32_t ece_vendor;
	uint32_t ece_options;

	/* The sender's QP; in a DREQ, the receiver's. The REP of an XRC target uses eecn instead.
	 */
	uint32_t qpn;
	uint32_t eecn;
	uint32_t qkey;
	/* The first that the sender expects to receive. */
	uint32_t psn;
	uint8_t responder_resources;
	uint8_t initiator_depth;
	uint8_t flow_control;
	uint8_t retry_count;
	uint8_t rnr_retry_count;
	uint8_t srq;
	uint8_t transport;
	uint8_t extended_transport;
	uint8_t target_ack_delay;
	uint8_t failover;

	uint8_t remote_response_time;
	uint8_t local_response_time;
	uint8_t max_retries;
	uint8_t service_time;

	struct in6_addr local_gid;
	struct in6_addr remote_gid;
	uint32_t flow_label;
	uint16_t local_lid;
	uint16_t remote_lid;
	uint16_t pkey;
	/* enum ibv_mtu. */
	uint8_t mtu;
	uint8_t packet_rate;
	uint8_t traffic_class;
	uint8_t hop_limit;
	uint8_t service_level;
	uint8_t subnet_local;
	uint8_t ack_timeout;

	uint8_t subject;
	/* A REJ's enum mad_reject_reason, or a SIDR_REP's enum mad_lookup_status. */
	uint16_t reason;
	/* Of a REJ's additional information, only a leading GUID is kept, in guid. */
	uint8_t information_size;

	uint8_t private_data[MAD_PRIVATE_SIZE_MAX];
};

const char *mad_name(enum mad_kind kind);
size_t mad_private_size(enum mad_kind kind);

/* A value is cut to the width of its field. */
void mad_encode(const struct mad *mad, uint8_t ret_bytes[MAD_SIZE]);
/* -EBADMSG unless the bytes are a connection message of a kind above. */
int mad_decode(const void *bytes, size_t size, struct mad *ret_mad);

static inline uint32_t mad_sender_qpn(const struct mad *mad)
{
	return mad->qpn ? mad->qpn : mad->eecn;
}

static inline uint64_t mad_service_id(uint16_t port_space, uint16_t port)
{
	return (uint64_t)port_space << 16 | port;
}

struct mad_ip_header {
	/* AF_INET, with both addresses in their mapped form, or AF_INET6. */
	sa_family_t family;
	uint16_t source_port;
	struct in6_addr source;
	struct in6_addr destination;
};

void mad_put_ip_header(struct mad *mad, const struct mad_ip_header *header);
/* -EBADMSG for an unknown version of the header or of IP. */
int mad_get_ip_header(const struct mad *mad, struct mad_ip_header *ret_header);

#endif
