"""A server for the HiveServer2 protocol: SASL PLAIN and binary Thrift, over TCP or TLS.

`listener` accepts connections, `wire` frames their messages, and `service` answers them.
"""
