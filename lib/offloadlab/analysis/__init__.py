"""Questions asked of a plan: is it right, what does it cost, and what would mend it?"""
