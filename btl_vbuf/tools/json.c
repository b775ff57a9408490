#include "tools/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Goes up only when a key is removed or changes its meaning. */
enum { JSON_FORMAT = 1 };

static bool needs_comma;

static void write_quoted(const char *text)
{
    putchar('"');
    while (*text) {
        /* The commands run with a UTF-8 LC_CTYPE; paths and names need not be valid in it. */
        int length = mblen(text, MB_CUR_MAX);
        if (length < 0)
            fputs("\\ufffd", stdout);
        else if ((unsigned char)*text < ' ' || *text == '"' || *text == '\\')
            printf("\\u%04x", (unsigned)*text);
        else
            fwrite(text, 1, length, stdout);
        text += length < 0 ? 1 : length;
    }
    putchar('"');
}

static void begin_value(const char *key)
{
    if (needs_comma)
        putchar(',');
    if (key)
        printf("\"%s\":", key);
    needs_comma = true;
}

static void begin_container(const char *key, char bracket)
{
    begin_value(key);
    putchar(bracket);
    needs_comma = false;
}

static void end_container(char bracket)
{
    putchar(bracket);
    needs_comma = true;
}

void json_begin_document(void)
{
    needs_comma = false;
    json_begin_object(NULL);
    json_integer("format", JSON_FORMAT);
}

void json_end_document(void)
{
    puts("}");
}

void json_begin_object(const char *key)
{
    begin_container(key, '{');
}

void json_end_object(void)
{
    end_container('}');
}

void json_begin_array(const char *key)
{
    begin_container(key, '[');
}

void json_end_array(void)
{
    end_container(']');
}

static void json_null(const char *key)
{
    begin_value(key);
    fputs("null", stdout);
}

void json_bool(const char *key, bool value)
{
    begin_value(key);
    fputs(value ? "true" : "false", stdout);
}

void json_integer(const char *key, uint64_t value)
{
    begin_value(key);
    printf("%" PRIu64, value);
}

void json_integer_unless(const char *key, uint64_t value, uint64_t absent)
{
    if (value == absent)
        json_null(key);
    else
        json_integer(key, value);
}

void json_number(const char *key, double value)
{
    if (!isfinite(value)) {
        json_null(key);
        return;
    }
    begin_value(key);
    printf("%.6g", value);
}

void json_string(const char *key, const char *value)
{
    if (!value || !*value) {
        json_null(key);
        return;
    }
    begin_value(key);
    write_quoted(value);
}
