/* An errno cannot name a cause, so the library also says it on stderr. */
#ifndef CLIENT_LIB_REPORT_H
#define CLIENT_LIB_REPORT_H

/* Prints "usnic: WHAT: SENTENCE", unless the sentence is empty or USNIC_QUIET is set. Keeps errno.
 */
void report(const char *what, const char *sentence);

#endif
