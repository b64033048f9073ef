"""Chat examples in, an adapter and a merged model out."""
