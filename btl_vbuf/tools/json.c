#include "tools/json.h"

#include "tools/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

json_t *object_json(const struct member *members)
{
    json_t *object = json_object();
    for (; members->key; members++)
        if (json_object_set_new(object, members->key, members->value) != 0)
            die("out of memory");
    return object;
}

json_t *text_json(const char *text)
{
    if (!text || !*text)
        return json_null();
    json_t *string = json_string(text);
    if (string)
        return string;
    /* The commands run with a UTF-8 LC_CTYPE, in which glibc also accepts codes beyond Unicode. */
    char *mended = scratch(strlen(text) + 1, strlen("\uFFFD")), *end = mended;
    while (*text) {
        wchar_t code;
        int length = mbtowc(&code, text, MB_CUR_MAX);
        bool is_valid = length > 0 && code <= 0x10FFFF;
        end = is_valid ? mempcpy(end, text, length) : stpcpy(end, "\uFFFD");
        text += is_valid ? length : 1;
    }
    return json_string(mended);
}

/* Jansson's integers are signed. */
json_t *count_json(uint64_t count)
{
    return count <= INT64_MAX ? json_integer((json_int_t)count) : json_real((double)count);
}

json_t *figure_json(double figure)
{
    return isfinite(figure) ? json_real(figure) : json_null();
}

void append_json(json_t *array, json_t *value)
{
    if (json_array_append_new(array, value) != 0)
        die("out of memory");
}

void print_json(const char *before, json_t *value, size_t flags)
{
    char *text = json_dumps(value, flags | JSON_COMPACT | JSON_REAL_PRECISION(6));
    if (!text)
        die("out of memory");
    printf("%s%s", before, text);
    free(text);
    json_decref(value);
}
