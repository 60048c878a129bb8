# Instructions that name a need in place of the target. The last is for `test`, the one before for `val`.
bed:
- It is late and I want a proper night's sleep
- I need a mattress to lie down on
- Show me where I can get under the covers
- My guest is staying over and needs somewhere to sleep
- I have a fever and should stay tucked in all day
bookcase:
- I have finished this novel and want to put it back
- I need somewhere to keep my encyclopedias
- Help me pick something to read
- The dictionary should be shelved with the other volumes
- I am looking for my old atlas
rocking horse:
- The toddler wants to play at being a cowboy
- My niece wants a pony ride without leaving the house
- Find a toy that a small child can sit astride
- The little one wants to pretend to gallop
- Our three-year-old is asking for a wooden steed
oven:
- The dough has risen and is ready to bake
- I want to roast a chicken
- This lasagne needs forty minutes at 180 degrees
- The cake batter is in its tin and needs heat
- I have a frozen pizza to cook
television:
- The evening news is about to start
- I want to watch a film
- The cup final is being broadcast now
- My favourite series is on in a minute
- The children want to see their cartoons
mailbox:
- I have a letter to send
- I want to check whether the post has come
- This envelope is stamped and ready to go
- I am expecting a postcard today
- The postman has just delivered something
dining table:
- Dinner is ready and I need to set out the plates
- The family wants to gather round for a meal
- I need somewhere to lay four place settings
- Our guests are about to sit down to lunch
- Where should I serve breakfast for everyone
piano:
- I want to practise a Chopin nocturne
- I need black and white keys to play my scales on
- The choir needs accompanying at the keyboard
- It is time to rehearse the Moonlight Sonata
- The tuner has come to check all 88 notes
chair:
- I need one light seat that I can carry outside
- We are one seat short for the meeting
- Find a single seat that I can pull up
- A visitor needs a small seat that is easy to move
- Fetch something stackable for one person to sit on
pool table:
- I have chalked my cue and am ready to break
- I fancy a game of eight-ball
- Let us rack the balls and play a frame
- I want to practise my bank shots
- My friend bets that he can sink the black first
radiator:
- This room is chilly and I want to turn the heating up
- My hands are freezing and I want to warm them
- I want to dry my wet gloves on the central heating
- The heating gurgles and needs bleeding
- It is too warm in here, so find the valve to turn down
teddy bear:
- My son wants something soft to cuddle
- The baby is crying for her stuffed animal
- I need a plush present for a child
- My daughter has lost her furry toy friend
- A frightened child needs something fluffy to hug
toilet:
- I drank too much tea and need to relieve myself
- Nature is calling, urgently
- Someone forgot to flush
- The child has a full bladder
- I have brought the plunger to clear the blockage
sink:
- My hands are dirty and I want to wash them
- I need to brush my teeth
- I want to splash some water on my face
- I have to rinse this paintbrush under a tap
- I need running water to shave
whiteboard:
- I want to sketch a diagram for the whole team
- I have a dry-erase marker and an idea to explain
- The class needs to see this equation written up
- We should list our brainstorm where all can read it
- Yesterday's meeting notes need wiping off
barrel:
- This wine has to age in oak for a year
- I need something big and round to ferment cider in
- The brewer wants to tap the ale
- The whisky must mature somewhere
- The cooper has come to tighten the hoops
wardrobe:
- I want to hang up my shirts
- I need to choose an outfit for tonight
- The ironing is done and has to be put away
- Where do I keep my winter coat
- I am looking for a clean suit
desk:
- I need a place to do my homework
- I want to set up my laptop and work
- I have a pile of paperwork to get through
- I need a quiet workstation to study at
- It is time to sit down and do my taxes
guitar:
- I want to strum a few chords
- I have a plectrum and a riff in mind
- The rock band needs its six strings
- I want to practise a solo high on the frets
- I bought a new strap and a capo to try
umbrella:
- It is pouring and I have to go out
- I do not want my hair to get wet on the way
- The forecast says showers all afternoon
- I need something to hold over my head in the rain
- It has started to drizzle and I must walk to the station
fire extinguisher:
- The pan has burst into flames
- The curtains are burning
- I smell smoke and need to put out a blaze
- A candle has set the papers alight
- Sparks have started a small fire
plant:
- I have a watering can and something green is thirsty
- Some leaves need trimming
- I bought fertilizer and want to use it
- Something has outgrown its pot
- I should check whether the soil is dry
fridge:
- The milk has to be kept cold
- I would like a chilled drink
- These leftovers will spoil if they stay out
- I need some ice cubes
- The butter is melting and must be put away
sofa:
- Three of us want to lounge side by side
- I want to sink into the cushions with my family
- We need a long, soft seat for the evening
- My partner and I want to sit together somewhere comfortable
- Find the upholstered seat with room for several guests
wheelbarrow:
- I have a heap of soil to move across the garden
- These bricks are too heavy to carry by hand
- I need to haul compost to the flower beds
- The raked leaves must be carted away
- I have to shift a load of gravel
