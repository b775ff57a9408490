/* Writes one JSON document, on one line, to standard output. Array elements have a NULL key. */
#ifndef VBUF_CTL_JSON_H
#define VBUF_CTL_JSON_H

#include <stdbool.h>
#include <stdint.h>

void json_begin_document(void);
void json_end_document(void);
void json_begin_object(const char *key);
void json_end_object(void);
void json_begin_array(const char *key);
void json_end_array(void);

void json_bool(const char *key, bool value);
void json_integer(const char *key, uint64_t value);
/* These write null for `absent`, for NAN, and for a NULL or empty string. */
void json_integer_unless(const char *key, uint64_t value, uint64_t absent);
void json_number(const char *key, double value);
void json_string(const char *key, const char *value);

#endif
