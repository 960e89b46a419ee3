"""`regressgate history`: runs of the gate as they are kept, their trends, and the page of plots.

Recording imports only the light dependencies, since it runs in a job that can write.
"""
