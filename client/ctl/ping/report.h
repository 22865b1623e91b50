/* What ping prints: lines, or one JSON array that is written as things happen. */
#ifndef CLIENT_CTL_PING_REPORT_H
#define CLIENT_CTL_PING_REPORT_H

#include "client/ctl/ping/endpoint.h"

struct report {
	bool json;
	bool pretty;
	bool quiet;
	/* Objects written so far. */
	uint64_t count;
	/* The negative errno of the first failure to write. */
	int error;
};

enum outcome {
	OUTCOME_REPLY,
	OUTCOME_LATE,
	OUTCOME_DUPLICATE,
	OUTCOME_CORRUPT,
	OUTCOME_TIMEOUT,
	OUTCOME_ERROR,
	OUTCOME_ECHO,
	OUTCOMES
};

/* What became of one datagram. */
struct happening {
	enum outcome outcome;
	/* NULL if nothing arrived. */
	const struct usnic_address *from;
	uint32_t bytes;
	/* Each is 0 if it is not known. */
	uint64_t sequence;
	uint64_t round_trip_ns;
	int error;
};

struct summary {
	/* Requests sent; or, by a listener, taken. */
	uint64_t requests;
	uint64_t outcomes[OUTCOMES];
	/* Of the replies that came in time, if any did. */
	uint64_t least_ns, median_ns, most_ns;
};

void report_start(struct report *report, const struct ping_options *options,
		  const struct endpoint *endpoint);
/* Also counts it in the summary. */
void report_happening(struct report *report, const struct happening *happening,
		      struct summary *summary);
void report_summary(struct report *report, const struct ping_options *options,
		    const struct summary *summary);

#endif
