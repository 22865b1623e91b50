#include "proto/icrc.h"

#include <endian.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <pthread.h>
#include <string.h>

#include "proto/crc.h"
#include "proto/grh.h"

enum {
	/*
	 * Eight bytes of ones stand for InfiniBand's local route header. The first four just clear
	 * a register that starts as ones, and ours starts clear.
	 */
	LRH_SIZE = 4,
	/* The most of a frame that goes in the head, and what comes before it there. */
	LEAD_MAX = 2 * CRC_BLOCK,
	BEFORE_LEAD = 2 * CRC_BLOCK,
	/* The byte of the BTH that switches may change. */
	BTH_CONGESTION_BYTE = 4,
	IPV4_IN_GID = 12,
	/* From the IPv4 id to the start of the frame. */
	ID_TO_FRAME = sizeof(struct iphdr) - offsetof(struct iphdr, id) + sizeof(struct udphdr),
	WORD = 4,
};

_Static_assert(ROCE_HEADERS_MAX + CRC_BLOCK <= LEAD_MAX, "the head has room for any lead");

/* Polynomials are as the CRC's register holds them, with the constant term in the top bit. */
static const uint32_t generator = 0xedb88320;
static const uint32_t one = 0x80000000;

/* Each of these writes a header with ones in the fields that may change on the way. */
static char *put_ipv4(char *to, const struct roce_envelope *envelope, size_t udp_size)
{
	struct iphdr header = {
		.version = 4,
		.ihl = sizeof(header) / WORD,
		.tos = UINT8_MAX,
		.tot_len = htobe16(sizeof(header) + udp_size),
		.id = htobe16(envelope->id),
		.frag_off = htobe16(IP_DF),
		.ttl = UINT8_MAX,
		.protocol = IPPROTO_UDP,
		.check = UINT16_MAX,
	};

	memcpy(&header.saddr, envelope->source.raw + IPV4_IN_GID, sizeof(header.saddr));
	memcpy(&header.daddr, envelope->destination.raw + IPV4_IN_GID, sizeof(header.daddr));
	return mempcpy(to, &header, sizeof(header));
}

static char *put_ipv6(char *to, const struct roce_envelope *envelope, size_t udp_size)
{
	struct ip6_hdr header = {
		.ip6_flow = htobe32(0x6fffffff),
		.ip6_plen = htobe16(udp_size),
		.ip6_nxt = IPPROTO_UDP,
		.ip6_hlim = UINT8_MAX,
	};

	memcpy(&header.ip6_src, &envelope->source, sizeof(header.ip6_src));
	memcpy(&header.ip6_dst, &envelope->destination, sizeof(header.ip6_dst));
	return mempcpy(to, &header, sizeof(header));
}

static char *put_udp(char *to, const struct roce_envelope *envelope, size_t udp_size)
{
	const struct udphdr header = {
		.source = htobe16(envelope->source_port),
		.dest = htobe16(ROCE_PORT),
		.len = htobe16(udp_size),
		.check = UINT16_MAX,
	};

	return mempcpy(to, &header, sizeof(header));
}

/* The CRC's head is the masked headers and the frame's lead; its body, the rest of the frame. */
static uint32_t compute(const char *frame, size_t lead, const char *body, size_t body_size,
			char *copy, const struct roce_envelope *envelope)
{
	static const char zeros[CRC_BLOCK];
	bool ipv4 = gid_is_ipv4(&envelope->destination);
	size_t udp_size = sizeof(struct udphdr) + lead + body_size + ROCE_ICRC_SIZE;
	size_t outer = LRH_SIZE + (ipv4 ? sizeof(struct iphdr) : sizeof(struct ip6_hdr)) +
		       sizeof(struct udphdr);
	char head[BEFORE_LEAD + LEAD_MAX];
	char *at = head + BEFORE_LEAD - outer;
	size_t head_size = (outer + lead + CRC_BLOCK - 1) / CRC_BLOCK * CRC_BLOCK;
	const struct crc_message message = { head + BEFORE_LEAD + lead - head_size, head_size, body,
					     body_size };

	memcpy(at - CRC_BLOCK, zeros, CRC_BLOCK);
	memset(at, UINT8_MAX, LRH_SIZE);
	at += LRH_SIZE;
	at = ipv4 ? put_ipv4(at, envelope, udp_size) : put_ipv6(at, envelope, udp_size);
	at = put_udp(at, envelope, udp_size);
	memcpy(at, frame, lead);
	at[BTH_CONGESTION_BYTE] = (char)UINT8_MAX;
	return crc_of(&message, copy);
}

uint32_t icrc_compute(const char *frame, size_t size, const struct roce_envelope *envelope)
{
	size_t lead = ROCE_BTH_SIZE + (size - ROCE_BTH_SIZE) % CRC_BLOCK;

	return compute(frame, lead, frame + lead, size - lead, NULL, envelope);
}

uint32_t icrc_copy(char *frame, size_t offset, const char *payload, size_t length,
		   const struct roce_envelope *envelope)
{
	size_t odd = length % CRC_BLOCK;

	if (odd)
		memcpy(frame + offset, payload, odd);
	return compute(frame, offset + odd, payload + odd, length - odd, frame + offset + odd,
		       envelope);
}

static uint32_t multiply(uint32_t a, uint32_t b)
{
	uint32_t product = 0;

	for (; a; a <<= 1) {
		product ^= b & -(a >> 31);
		b = b >> 1 ^ (generator & -(b & 1));
	}
	return product;
}

/* Entry n is x to the power -32n: multiplying by it winds the register back over n words. */
static uint32_t rewinders[(ID_TO_FRAME + ROCE_FRAME_MAX) / WORD + 1];

static void fill_rewinders(void)
{
	uint32_t power = one;

	for (size_t words = 0; words < sizeof(rewinders) / sizeof(*rewinders); words++) {
		rewinders[words] = power;
		for (int bit = 0; bit < 32; bit++)
			power = power << 1 ^ ((generator << 1 | 1) & -(power >> 31));
	}
}

/*
 * A CRC is linear. So if two messages differ in one word alone, the difference of their CRCs, wound
 * back to that word, is the difference in it. The word here is the IPv4 id, flags and fragment
 * offset. Any id will do, and so will a clear DF flag, which not every sender sets; the other 15
 * bits are what is left of the check.
 */
static bool solve_for_id(uint32_t crc_difference, size_t size, uint16_t *id)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	uint32_t difference;

	pthread_once(&once, fill_rewinders);
	difference = multiply(crc_difference, rewinders[(ID_TO_FRAME + size) / WORD]);
	/* The register has a word's first byte lowest. */
	difference = __builtin_bswap32(difference);
	if (difference & UINT16_MAX & ~IP_DF)
		return false;
	*id ^= difference >> 16;
	return true;
}

bool icrc_verify(const char *frame, size_t size, struct roce_envelope *envelope, uint32_t icrc)
{
	uint32_t difference = icrc ^ icrc_compute(frame, size, envelope);

	return !difference || (gid_is_ipv4(&envelope->destination) &&
			       solve_for_id(difference, size, &envelope->id));
}
