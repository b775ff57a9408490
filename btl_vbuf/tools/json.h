/* What vbufctl adds to Jansson. A function that is given a value takes it over. */
#ifndef VBUF_CTL_JSON_H
#define VBUF_CTL_JSON_H

#include <jansson.h>
#include <stdint.h>

/* Goes up only when a key is removed or changes its meaning. */
enum { JSON_FORMAT = 1 };

struct member {
    const char *key;
    json_t *value;
};

/* OBJECT_JSON({"key", value}, ...). Unlike json_pack, it has the compiler check the types. */
#define OBJECT_JSON(...) object_json((struct member[]){__VA_ARGS__, {NULL, NULL}})
json_t *object_json(const struct member *members);
/* null for a NULL or empty text. Bytes that are not UTF-8 become U+FFFD. */
json_t *text_json(const char *text);
json_t *count_json(uint64_t count);
/* null for NAN. */
json_t *figure_json(double figure);

void append_json(json_t *array, json_t *value);
/* With the flag JSON_EMBED, the outer brackets are left out. */
void print_json(const char *before, json_t *value, size_t flags);

#endif
