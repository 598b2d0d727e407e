"""Bytes -> records. Readers take bytes or an open stream, raise FormatError, and hold no policy."""
